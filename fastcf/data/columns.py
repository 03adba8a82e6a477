"""The names that people give to the user, item, correct and skill columns."""

import re
from collections.abc import Hashable, Iterable

USUAL_NAMES = {
    "user": {"userid", "user", "studentid", "student", "anonstudentid", "learnerid", "learner"}
    | {"personid", "person", "respondentid", "respondent", "examineeid", "examinee"}
    | {"participantid", "participant", "candidateid", "candidate", "pupilid", "pupil"},
    "item": {"itemid", "item", "questionid", "question", "problemid", "exerciseid"},
    "correct": {"correct", "iscorrect", "resp", "answeredcorrectly"},
    "choice": {"answervalue", "answer", "useranswer", "response", "resp", "choice"},
    "key": {"key", "answerkey", "correctanswer", "rightanswer"},
    "skill": {"skillid", "skillids", "subjectid", "subjectids", "topicid", "kcid"},
    "name": {"name", "skillname", "subjectname", "topicname"},
}

# These can mean something else, so they count only where no usual name is present.
FALLBACK_NAMES = {
    "user": {"id", "name", "username", "studentname", "subjectid", "model", "modelid"},
    "item": {"problem", "problemname", "exercise", "itemname"},
    "correct": {"score", "response", "outcome"},
    "key": {"answer", "correct", "solution"},
    "skill": {"skill", "skills", "skillname", "subject", "subjects", "topic", "topics", "kc"},
}


def simplified(name: Hashable) -> str:
    """A column's name in lower case, without blanks or punctuation."""
    return re.sub(r"[\W_]", "", str(name)).lower()


def candidates(columns: Iterable[Hashable], role: str) -> list[Hashable]:
    """The columns with a usual name for `role`, in any case and with any punctuation."""
    names = list(columns)
    usual = [name for name in names if simplified(name) in USUAL_NAMES[role]]
    return usual or [name for name in names if simplified(name) in FALLBACK_NAMES.get(role, ())]
