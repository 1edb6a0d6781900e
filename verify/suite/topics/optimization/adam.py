"""Adam and AdamW against their formulas, and what the bias correction is for."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from hypothesis import strategies as st

import reference
from spec.formulas import adam as formulas
from verify.suite.check import check
from verify.suite.expect import U, expect_close
from verify.suite.inputs import reals, seeds
from verify.suite.layers import expect_layer, uniform

BETAS = st.sampled_from([0.0, 0.5, 0.9, 0.999])


@check("optim.adam-bias", g=reals(0.5, 4), beta1=BETAS, beta2=BETAS, tries=10)
def a_constant_gradient_gives_equal_steps(g: float, beta1: float, beta2: float) -> None:
    """Under a constant gradient, `adam_step` moves as far in each of its first 20 steps, since the
    corrected moments are g and g² from the start."""
    m = v = np.zeros(1)
    for step in range(1, 21):
        x, m, v = reference.adam_step([0.0], [g], m, v, step, lr=1, beta1=beta1, beta2=beta2)
        # Each step adds at most 4 roundings to each moment, and the update has 16 more.
        expect_close(x, [-g / (g + 1e-8)], (8 * step + 16) * U)


@check("optim.adam-first-step", g=reals(-1e-7, 1e-7) | reals(), beta1=BETAS, beta2=BETAS)
def the_first_step_is_nearly_a_sign(g: float, beta1: float, beta2: float) -> None:
    """`adam_step` from zero moments moves by -lr g / (|g| + eps)."""
    x = reference.adam_step([0.0], [g], [0], [0], 1, lr=0.5, beta1=beta1, beta2=beta2).x
    true = -0.5 * g / (abs(g) + 1e-8)
    expect_close(x, [true], 24 * U * abs(true))  # no step cancels


@check(
    "optim.adamw",
    seed=seeds,
    step=st.integers(1, 1000),
    decoupled=st.booleans(),
    examples=[{"seed": 0, "step": 2, "decoupled": decoupled} for decoupled in (False, True)],
    tries=4,
)
def steps_and_their_gradients(seed: int, step: int, decoupled: bool) -> None:
    """`adam_step` and `adamw_step` are their formulas, and their `_vjp` are the gradients in the
    point, the gradient and both moments."""
    x, g, first, second, w = uniform(seed, (2,), (2,), (2,), (2,), (3, 2))
    args = x, g, first, 1 + abs(second)
    options = {"lr": 0.25, "beta1": 0.5, "beta2": 0.75, "eps": 0.125, "weight_decay": 0.375}
    stated: Any = formulas.adamw_step if decoupled else formulas.adam_step
    take: Any = reference.adamw_step if decoupled else reference.adam_step
    vjp: Any = reference.adamw_step_vjp if decoupled else reference.adam_step_vjp

    def formula(m: Any, *args: Any) -> Any:
        settings = formulas.Settings(step, *map(m.number, options.values()))
        return anp.stack(stated(m, *args, settings))

    value = take(*args, step, **options)
    gradients = vjp(tuple(w), *args, step, **options)
    # The divisor is above 3/4, so terms add up to at most 4, with under 32 roundings each.
    expect_layer(value, gradients, formula, w, args, 2**7 * U)
