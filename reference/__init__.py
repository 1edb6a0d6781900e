"""Reference implementations of the mathematics of deep learning, in NumPy alone."""

from reference.regression import *
from reference.markov import *
from reference.mixing import *
from reference.principal_components import *
from reference.activations import *
from reference.probabilities import *
from reference.norms import *
from reference.transformer import *
from reference.factor_models import *
from reference.units import *
from reference.loss import *
from reference.moments import *
from reference.estimators import *
from reference.likelihood import *
from reference.conditionals import *
from reference.calculus import *
from reference.directions import *
from reference.optimizers import *
from reference.second_order import *
from reference.constraints import *
from reference.minimization import *
from reference.networks import *
from reference.logistic import *
from reference.classifiers import *
from reference.generalization import *
