"""The libraries that a survey knows. Importing these modules imports none of the libraries.

Each is called as its documentation advises, with its default algorithm. Arguments only settle
conventions: the axis, the divisor, eps and the reduction.
"""

from verify.surveying.bindings import Bindings
from verify.surveying.libraries import (
    autograd,
    jax,
    liger,
    numpy,
    optax,
    scipy,
    sklearn,
    torch,
    transformers,
)

LIBRARIES: dict[str, Bindings] = {
    module.BINDINGS.name: module.BINDINGS
    for module in (numpy, scipy, torch, jax, optax, sklearn, autograd, transformers, liger)
}
