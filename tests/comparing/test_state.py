"""What a call leaves in its arguments is compared, however it got there."""

import pytest

import verify

torch = pytest.importorskip("torch")


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_tells_apart(plain, right, wrong, args, output):
    assert verify.compare(right, plain, args, search=False).verdict == "pass"
    (finding, *_) = verify.compare(wrong, plain, args, search=False).findings
    assert (finding.verdict, finding.output) == ("fail", output)
    exec(finding.reproducer, {"f": right})
    with pytest.raises((AssertionError, LookupError)):
        exec(finding.reproducer, {"f": wrong})
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_an_entry_that_is_replaced(convert):
    def plain(g, state):
        state["m"] = 0.9 * state["m"] + g
        state["step"] += 1
        return g * 3

    def in_place(g, state, steps=1):
        state["m"] *= 0.9
        state["m"] += g
        state["step"] += steps
        return g * 3

    args = convert(normal(9)), {"m": convert(normal(9, seed=1)), "step": 4}
    assert_tells_apart(plain, in_place, lambda g, _: g * 3, args, "state['m'] after the call")
    skips = lambda g, state: in_place(g, state, 2)  # noqa: E731
    assert_tells_apart(plain, in_place, skips, args, "state['step'] after the call")
    assert args[1]["step"] == 4


def test_an_entry_that_is_added():
    def plain(x, cache):
        cache.append(x * 3)
        return torch.cat(cache).sum(0)

    def forgets(x, cache):
        return torch.cat([*cache, x * 3]).sum(0)

    args = normal(1, 8), [normal(4, 8)]
    assert_tells_apart(plain, plain, forgets, args, "cache[1] after the call")


def test_data_that_is_replaced():
    def plain(p, g):
        p.data = p.data - 0.1 * g

    def in_place(p, g):
        p.add_(g, alpha=-0.1)

    args = normal(4, 6), normal(4, 6, seed=1)
    assert_tells_apart(plain, in_place, lambda p, g: None, args, "p after the call")
    assert verify.compare(plain, in_place, args).verdict == "pass"


def test_a_grad_is_an_argument_if_the_plain_function_reads_it():
    def plain(params):
        torch.nn.utils.clip_grad_norm_(params, 1.0)

    def by_hand(params, eps=1e-6):
        size = sum(p.grad.square().sum() for p in params).sqrt()
        for p in params:
            p.grad.div_(size + eps)

    params = [torch.nn.Parameter(normal(n)) for n in (5, 7)]
    for p in params:
        p.grad = p.detach() * 3
    wrong = lambda params: by_hand(params, 1.0)  # noqa: E731
    assert_tells_apart(plain, by_hand, wrong, (params,), "params[0].grad after the call")
    assert torch.equal(params[0].grad, params[0] * 3)
    (finding, *_) = verify.compare(torch.sin, torch.cos, (params[0],), search=False).findings
    assert "grad" not in finding.call


def test_results_under_other_keys_fail():
    x = normal(4)
    report = verify.compare(lambda x: {"c": x}, lambda x: {"a": x}, (x,), search=False)
    assert report.verdict == "fail" and "result['a']" in str(report)
