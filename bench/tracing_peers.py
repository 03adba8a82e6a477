"""Two standard ways to predict the next answer. Each takes logs whose rows are in users' order."""

import copy

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from fastcf.arrays import Floats

# The best of four settings, by log loss on users held out of statics' training log.
N_UNITS, WINDOW, BATCH, RATE, DROPOUT, PATIENCE = 64, 200, 8, 3e-3, 0.5, 3
HURRIED = [(32, 1e-2, 1), (16, 6e-3, 1), (8, 3e-3, 1)]  # batch, rate and patience, quickest first
FEWEST_USERS = 30  # for DKT to know an item by more than its skills


def best_lr(train: pd.DataFrame, test: pd.DataFrame, skills: pd.DataFrame) -> Floats:
    """Best-LR, of Gervet and others (2020).

    A logistic regression on the item, its skills, and the logs of the user's earlier answers and
    right answers: in each of those skills, at the item, and in all.
    """
    log = pd.concat([train, test], ignore_index=True)
    tagged = log.reset_index().merge(skills, on="item_id")

    def counts(table: pd.DataFrame, *keys: str) -> list[pd.Series]:
        earlier = table.groupby(["user_id", *keys])["correct"]
        return [np.log1p(earlier.cumcount()), np.log1p(earlier.cumsum() - table["correct"])]

    def spread(values: pd.Series, rows: pd.Series, ids: pd.Series) -> sparse.csr_array:
        columns, distinct = pd.factorize(ids)
        return sparse.csr_array((values, (rows, columns)), shape=(len(log), len(distinct)))

    of_skills = [np.ones(len(tagged)), *counts(tagged, "skill")]
    blocks = [
        spread(np.ones(len(log)), log.index, log["item_id"]),
        *(spread(values, tagged["index"], tagged["skill"]) for values in of_skills),
        sparse.csr_array(np.column_stack([*counts(log, "item_id"), *counts(log)])),
    ]
    X = sparse.hstack(blocks, format="csr")
    model = LogisticRegression(solver="newton-cg").fit(X[: len(train)], train["correct"])
    return model.predict_proba(X[len(train) :])[:, 1]


class Network(nn.Module):
    """An LSTM over answers. An item has two names, its own and its skills', whose vectors add."""

    def __init__(self, n_names: int) -> None:
        super().__init__()
        self.answers = nn.Embedding(2 * n_names, N_UNITS)
        self.questions = nn.Embedding(n_names, N_UNITS + 1)
        self.lstm = nn.LSTM(N_UNITS, N_UNITS, batch_first=True)
        self.dropout = nn.Dropout(DROPOUT)
        nn.init.normal_(self.answers.weight, std=0.1)
        nn.init.zeros_(self.questions.weight)

    def forward(self, sequences: list[torch.Tensor]) -> torch.Tensor:
        """The log odds of every row, from sequences of (name, name, correct)."""
        rows = pad_sequence(sequences, batch_first=True, padding_value=-1)
        real, rows = rows[..., 2] >= 0, rows.clamp(min=0)
        inputs = self.answers(2 * rows[..., :2] + rows[..., 2:]).sum(dim=2)
        states = self.lstm(nn.functional.pad(inputs[:, :-1], (0, 0, 1, 0)))[0][real]
        questions = self.questions(rows[real][:, :2]).sum(dim=1)
        return (self.dropout(states) * questions[:, 1:]).sum(dim=1) + questions[:, 0]


def dkt(
    train: pd.DataFrame,
    test: pd.DataFrame,
    skills: pd.DataFrame,
    size: int = BATCH,
    rate: float = RATE,
    patience: int = PATIENCE,
    most_epochs: int = 100,
) -> Floats:
    """Deep knowledge tracing, of Piech and others (2015), stopped early on a tenth of the users.

    It is written to be quick: batches hold windows of like length, and only the next item's output
    is computed.
    """
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    n_users = train.groupby("item_id")["user_id"].nunique()
    common = n_users.index[n_users >= FEWEST_USERS]
    skill_set = skills.sort_values("skill").groupby("item_id")["skill"].agg(tuple)
    set_codes = pd.Series(pd.factorize(skill_set)[0] + len(common) + 2, skill_set.index)

    def sequences(log: pd.DataFrame) -> list[torch.Tensor]:
        of_skills = log["item_id"].map(set_codes).fillna(len(common) + 1).astype(int)
        table = np.column_stack([common.get_indexer(log["item_id"]) + 1, of_skills, log["correct"]])
        return [torch.tensor(table[rows]) for rows in log.groupby("user_id").indices.values()]

    network = Network(set_codes.max() + 1)
    optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
    everyone = sequences(train)
    users = [everyone[user] for user in rng.permutation(len(everyone))]
    held_out, users = users[: len(users) // 10 + 1], users[len(users) // 10 + 1 :]
    best_loss, best_epoch, best = np.inf, 0, network
    for epoch in range(most_epochs):
        windows = [
            part for user in rng.permutation(len(users)) for part in users[user].split(WINDOW)
        ]
        windows = sorted((windows[each] for each in rng.permutation(len(windows))), key=len)
        network.train()
        for first in rng.permutation(range(0, len(windows), size)):
            optimiser.zero_grad()
            batch = windows[first : first + size]
            (_summed_loss(network(batch), batch) / (size * WINDOW)).backward()
            optimiser.step()
        if (loss := _summed_loss(_log_odds(network, held_out), held_out)) < best_loss:
            best_loss, best_epoch, best = loss, epoch, copy.deepcopy(network)
        elif epoch - best_epoch >= patience:
            break
    chances = np.empty(len(test))
    rows = np.concatenate(list(test.groupby("user_id").indices.values()))
    chances[rows] = _log_odds(best, sequences(test)).sigmoid().numpy()
    return chances


def _summed_loss(log_odds: torch.Tensor, sequences: list[torch.Tensor]) -> torch.Tensor:
    correct = torch.cat(sequences)[:, 2].float()
    return nn.functional.binary_cross_entropy_with_logits(log_odds, correct, reduction="sum")


@torch.no_grad()
def _log_odds(network: Network, sequences: list[torch.Tensor]) -> torch.Tensor:
    network.eval()
    by_length, found = np.argsort([len(each) for each in sequences]), {}
    for first in range(0, len(sequences), BATCH):
        batch = [sequences[each] for each in by_length[first : first + BATCH]]
        found.update(
            zip(by_length[first:], network(batch).split(list(map(len, batch))), strict=False)
        )
    return torch.cat([found[each] for each in range(len(sequences))])
