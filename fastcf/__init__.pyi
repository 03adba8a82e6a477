# The names in `registry.py`, for type checkers.

from fastcf import plots as plots
from fastcf.data.readers import read_marks as read_marks
from fastcf.data.readers import read_responses as read_responses
from fastcf.data.readers import read_skills as read_skills
from fastcf.data.simulation import simulate as simulate
from fastcf.evaluation.comparison import compare as compare
from fastcf.evaluation.metrics import evaluate as evaluate
from fastcf.evaluation.splitters import ItemKFold as ItemKFold
from fastcf.evaluation.splitters import TimeSplit as TimeSplit
from fastcf.evaluation.splitters import UserKFold as UserKFold
from fastcf.evaluation.splitters import WithinUserKFold as WithinUserKFold
from fastcf.impute import KNNImputer as KNNImputer
from fastcf.impute import nan_euclidean_distances as nan_euclidean_distances
from fastcf.models.als import ALS as ALS
from fastcf.models.autoencoder import Autoencoder as Autoencoder
from fastcf.models.bagging import Bagging as Bagging
from fastcf.models.base import UnseenIdsWarning as UnseenIdsWarning
from fastcf.models.base import load as load
from fastcf.models.choices import ChoiceModel as ChoiceModel
from fastcf.models.factor_model import FactorModel as FactorModel
from fastcf.models.gradient_irt import GradientIRT as GradientIRT
from fastcf.models.irt import IRT as IRT
from fastcf.models.irt import MultiIRT as MultiIRT
from fastcf.models.irt import OrdinalIRT as OrdinalIRT
from fastcf.models.item_mean import ItemMean as ItemMean
from fastcf.models.knn import KNN as KNN
from fastcf.models.tracer import Tracer as Tracer
from fastcf.report import write_report as write_report
from fastcf.scores.dif import dif as dif
from fastcf.scores.leaderboard import leaderboard as leaderboard
from fastcf.scores.learning_curves import learning_curves as learning_curves
from fastcf.scores.linking import equate as equate
from fastcf.scores.linking import link as link
from fastcf.scores.options import option_counts as option_counts
from fastcf.scores.options import suspect_items as suspect_items
from fastcf.scores.short_form import ShortForm as ShortForm
from fastcf.scores.simulated_tests import simulate_tests as simulate_tests

__version__: str
__all__: list[str]
