"""The gradient of softmax cross-entropy, derived by hand. The last step has a mistake."""

import sympy as sp

from spec import Equal, claim

i, j, k, n = sp.symbols("i j k n", integer=True, positive=True)
z, y = sp.IndexedBase("z", real=True), sp.IndexedBase("y", nonnegative=True)
Z = sp.Sum(sp.exp(z[j]), (j, 1, n))
loss = -sp.Sum(y[i] * sp.log(sp.exp(z[i]) / Z), (i, 1, n))


@claim("mine.cross-entropy", "The gradient of the cross-entropy in the logits is p - y.")
def cross_entropy():
    split = sp.Sum(y[i], (i, 1, n)) * sp.log(Z) - sp.Sum(y[i] * z[i], (i, 1, n))
    yield Equal("Split the logarithm.", loss, split)
    yield Equal("Differentiate log Z.", sp.Derivative(sp.log(Z), z[k]), sp.exp(z[k]) / Z)
    yield Equal("Put the two together.", sp.Derivative(split, z[k]), sp.exp(z[k]) / Z - y[k])
