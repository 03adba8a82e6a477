"""The names that people give to the user, item, correct and skill columns."""

import re
from collections.abc import Hashable, Iterable

USUAL_NAMES = {
    "user": {"userid", "user", "studentid", "student", "anonstudentid", "learnerid", "learner"}
    | {"personid", "person", "respondentid", "respondent", "examineeid", "examinee"}
    | {"participantid", "participant", "candidateid", "candidate", "pupilid", "pupil"},
    "item": {"itemid", "item", "questionid", "question", "problemid", "exerciseid"},
    "correct": {"correct", "iscorrect", "resp", "answeredcorrectly"},
    "score": {"score", "points", "marks", "mark", "pointsearned", "earnedpoints", "itemscore"},
    "maximum": {"maxscore", "maxpoints", "maxmarks", "maxmark", "maximum", "max", "outof"}
    | {"possiblepoints", "pointspossible"},
    "choice": {"answervalue", "answer", "useranswer", "response", "resp", "choice"},
    "rater": {"rater", "raterid", "marker", "markerid", "grader", "graderid", "judge", "judgeid"}
    | {"raters", "markers", "graders", "judges"},
    "task": {"task", "taskname"},
    "attempt": {"attempt", "attemptnumber", "attemptno", "attemptnum", "attemptnr", "wave"},
    "key": {"key", "answerkey", "correctanswer", "rightanswer"},
    "skill": {"skillid", "skillids", "subjectid", "subjectids", "topicid", "kcid"},
    "name": {"name", "skillname", "subjectname", "topicname"},
}

# These can mean something else, so they count only where no usual name is present.
FALLBACK_NAMES = {
    "user": {"id", "name", "username", "studentname", "subjectid", "model", "modelid", "player"},
    "item": {"problem", "problemname", "exercise", "itemname"},
    "correct": {"score", "response", "outcome"},
    "key": {"answer", "correct", "solution"},
    "skill": {"skill", "skills", "skillname", "subject", "subjects", "topic", "topics", "kc"},
}

# Of columns that say when an answer was given, the best first. The vague may hold something else.
_EVENTS = "answered", "submitted", "completed", "finished", "created", "started"
TIME_NAMES = (
    *("timestamp", "datetime"),
    *(
        form.format(event)
        for event in _EVENTS
        for form in ("{}at", "{}on", "date{}", "time{}", "{}date")
    ),
    *("submissiontime", "submissiondate", "completiontime", "firsttransactiontime"),
    *("stepstarttime", "starttime", "attemptstart", "endtime", "orderid"),
)
VAGUE_TIME_NAMES = "time", "date", "ts", *_EVENTS

_COMMON_WORDS = "score", "maximum", "rater", "attempt", "task"
# A header gives itself away by one of these. Words for marks are too common in titles and notes.
KNOWN_NAMES = set().union(
    *(names for role, names in USUAL_NAMES.items() if role not in _COMMON_WORDS),
    *FALLBACK_NAMES.values(),
)

_ID = re.compile(
    r"(^| )ids?$|^id ?(stud|school|class|teach|book|cntry|group|person|item)|^id [a-z]"
)
_PUNCTUATION = re.compile(r"[\W_]")


def simplified(name: Hashable) -> str:
    """A column's name in lower case, without blanks or punctuation."""
    return _PUNCTUATION.sub("", str(name)).lower()


def in_words(name: Hashable) -> str:
    """In lower case, with a blank for any punctuation and before a capital: "school id"."""
    return (
        " ".join(_PUNCTUATION.split(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))).lower().strip()
    )


def is_named_as_ids(name: Hashable) -> bool:
    return bool(_ID.search(in_words(name)))


def candidates(columns: Iterable[Hashable], role: str) -> list[Hashable]:
    """The columns with a usual name for `role`, in any case and with any punctuation."""
    names = list(columns)
    usual = [name for name in names if simplified(name) in USUAL_NAMES[role]]
    return usual or [name for name in names if simplified(name) in FALLBACK_NAMES.get(role, ())]


def time_column(columns: Iterable[Hashable]) -> Hashable:
    """The column that is likeliest to say when each answer was given, or None."""
    names = {simplified(name): name for name in columns}
    return next((names[name] for name in (*TIME_NAMES, *VAGUE_TIME_NAMES) if name in names), None)
