"""Where a run of gradient descent slows, and which of its iterates to keep."""

from spec.claim import Claim

plateaus = Claim(
    "optim.plateaus",
    "Gradient descent lingers near a saddle, the longer the closer it passes, and crawls where f is"
    " flat. It can converge to a minimum that is not the lowest.",
)

early_stopping = Claim(
    "learning.early-stopping",
    "Early stopping returns the iterate with the least validation loss among those visited, which"
    " need not be the last.",
    ("The validation loss is measured on held-out data, without the regularizer.",),
)
