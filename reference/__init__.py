"""Reference implementations of the mathematics of deep learning, in NumPy alone."""

from reference.regression import *
from reference.markov import *
