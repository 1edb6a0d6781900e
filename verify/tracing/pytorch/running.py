"""Runs a PyTorch model once under observation, and leaves it as it was."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_tb
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from verify.errors import UsageError
from verify.following.torch_steps import format_of
from verify.subjects.host.triton_interpreter import repaired_interpreter
from verify.tracing.analysis import Progress, Request, analyzed, failure, working_dtype
from verify.tracing.program import Output
from verify.tracing.pytorch.against import Against
from verify.tracing.pytorch.calls import is_dense, plainly, pulled_back
from verify.tracing.pytorch.graph import Region
from verify.tracing.pytorch.kernels import Kernels
from verify.tracing.pytorch.observer import Observer
from verify.tracing.pytorch.places import called, definition
from verify.tracing.pytorch.plain import Plain
from verify.tracing.pytorch.program import Recorded, numbers
from verify.tracing.pytorch.recording import Recording
from verify.tracing.pytorch.structures import leaves, mapped, modules_of, preserved
from verify.tracing.results import INPUTS, WEIGHTS, Place, TraceResult


def trace_torch(request: Request, progress: Progress) -> TraceResult:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(repaired_interpreter())
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        progress.until(0.35 if request.against is not None else 0.5)
        plain = Plain(request)
        stack.callback(plain.reset)
        run = _Run(request, progress, frozenset())
        run.observe()
        if wholes := run.opaque_modules():
            plain.reset()
            run = _Run(request, progress, wholes)
            run.observe()
        recording = run.recording
        entries = recording.graph.entries
        dtype = working_dtype(e.dtype for e in entries if e.rounds) or working_dtype(
            e.dtype for e in entries
        )
        if not dtype:
            raise UsageError(f"{request.name} computes nothing in floating point with PyTorch.")
        stack.enter_context(plainly())
        stack.enter_context(_own_randomness())
        if run.against:
            progress.until(0.55)
            run.against.compare(dtype, progress)
        plain.draws = run.draws
        plain.choices = [n.choices for n in recording.graph.nodes if n.choices is not None]
        # The call in float32 holds a copy of every weight.
        weights = (x for m in modules_of(request.model).values() for x in m.parameters(False))
        fits = 4 * sum(x.numel() for x in weights) < request.max_memory * 1e9
        if not fits and dtype.bits == 16:
            recording.seen.notes.append(
                "The model was not called in float32: that needs more than `max_memory`."
            )
        again = plain if fits else None
        program = Recorded(recording, run.outputs, run.regions, dtype, again, progress)
        return analyzed(program, recording.seen, request.name, "torch", dtype, progress)


@contextmanager
def _own_randomness(seed: int | None = None) -> Iterator[None]:
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            if devices:
                torch.cuda.manual_seed_all(seed)
        yield


class _Run:
    """The modules named in `wholes` each count as one step."""

    def __init__(self, request: Request, progress: Progress, wholes: frozenset[str]) -> None:
        self._request, self._progress, self._wholes = request, progress, wholes
        self.recording = Recording(request.max_memory * 1e9)
        self._observer = Observer(self.recording)
        self.draws = self._observer.draws
        self._kernels, self._places = Kernels(self._observer), self._observer.places
        self._dtype = request.dtype and getattr(torch, request.dtype.name)
        self._undo = ExitStack()
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._labels: dict[int, str] = {}
        self._modules: dict[str, Any] = {}
        self._entered: set[str] = set()
        self._raised_in = ""
        self.outputs: list[Output] = []
        self.regions: list[Region] = []
        self.against = Against(request, self._observer) if request.against is not None else None

    def opaque_modules(self) -> frozenset[str]:
        """Those without children that hand their numbers to other code, such as a Triton kernel."""
        names = self._observer.escapes & self._modules.keys()
        return frozenset(name for name in names if not any(self._modules[name].children()))

    def observe(self) -> None:
        request = self._request
        with self._undo, _own_randomness(request.seed):
            self._undo.callback(self.recording.storages.restore)
            self._undo.callback(self._copies.clear)
            self._undo.callback(torch.clear_autocast_cache)
            torch.clear_autocast_cache()
            self._adopt(modules_of(request.model))
            args, kwargs = mapped((request.args, request.kwargs), self._argument)
            for path, tensor in leaves({"args": args, **kwargs}):
                self._labels.setdefault(id(tensor), path[1:])
            self._undo.enter_context(register_module_forward_pre_hook(self._enter))
            self._undo.enter_context(register_module_forward_hook(self._leave, always_call=True))
            differentiates = request.backward or any(
                x.requires_grad for _, x in leaves((args, kwargs))
            )
            model = self.against.visits.marked() if self.against else request.model
            try:
                with self._kernels.active(), torch.set_grad_enabled(differentiates):
                    result = called(model, *args, **kwargs)
                    if request.loss:
                        result = {"output": result, "loss": called(request.loss, result)}
                    outputs = [
                        (f"output{p}" if not request.loss else p[1:], x) for p, x in leaves(result)
                    ]
                    self._keep(outputs, is_gradient=False)
                    if request.backward:
                        self._keep(called(self._gradients, outputs), is_gradient=True)
            except UsageError:
                raise
            except Exception as error:
                if any(
                    frame.f_code is Recording.step.__code__
                    for frame, _ in walk_tb(error.__traceback__)
                ):
                    raise  # it is ours
                hint = " (`dtype` casts arguments, weights and buffers, and no other tensor.)"
                hint *= bool(self._dtype) and "dtype" in str(error)
                where = f", in {self._raised_in}," * bool(self._raised_in)
                told = failure(f"The model {request.name}{where}", error)
                raise UsageError(f"{told}{hint}") from error

    def _copy(self, tensor: Any, place: Place) -> Any:
        """Tied weights stay tied. No gradient reaches the original."""
        if id(tensor) not in self._copies:
            copy = self.recording.cast(tensor, self._dtype, self._request.device, place)
            if isinstance(tensor, torch.nn.Parameter):
                copy = torch.nn.Parameter(copy, tensor.requires_grad)
            self._copies[id(tensor)] = tensor, copy.requires_grad_(tensor.requires_grad)
        return self._copies[id(tensor)][1]

    def _argument(self, tensor: Any) -> Any:
        copy = self._copy(tensor.clone() if tensor.is_inference() else tensor, Place("", INPUTS))
        is_function = not isinstance(self._request.model, torch.nn.Module)
        if (
            self._request.backward
            and is_function
            and copy.is_floating_point()
            and self._wants_all()
        ):
            copy.requires_grad_()
        return copy

    def _wants_all(self) -> bool:
        """A function none of whose arguments asks for a gradient is differentiated in all."""
        return not any(
            x.requires_grad for _, x in leaves((self._request.args, self._request.kwargs))
        )

    def _adopt(self, modules: dict[str, Any]) -> None:
        """Exchanges their weights for copies until the run is over."""
        fresh = {name: m for name, m in modules.items() if id(m) not in self._places.names}
        if any(torch.nn.parameter.is_lazy(x) for m in fresh.values() for x in m.parameters(False)):
            raise UsageError("The model has lazy modules with no weights yet. Call it once first.")
        self._undo.enter_context(preserved(list(fresh.values())))
        self._places.names |= {id(module): name for name, module in fresh.items()}
        self._modules |= fresh
        for name, module in fresh.items():
            for table in (module._parameters, module._buffers):
                for key, tensor in table.items():
                    if tensor is not None:
                        line = (
                            WEIGHTS
                            if table is module._parameters
                            else f"(rounding the buffer {key})"
                        )
                        table[key] = self._copy(tensor, Place(name, line))
                        self._labels.setdefault(id(table[key]), f"{name}.{key}".lstrip("."))
            if name in self._wholes:
                module.forward = self._as_one_step(module)

    def _as_one_step(self, module: Any) -> Any:
        forward, tables = module.forward, (module._parameters, module._buffers)

        def pure(state: list[dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
            with preserved(module):
                for table, tensors in zip(tables, state, strict=True):
                    table.update(tensors)
                return forward(*args, **kwargs)

        def whole(*args: Any, **kwargs: Any) -> Any:
            if self._observer.is_paused:
                return forward(*args, **kwargs)
            state = [dict(table) for table in tables]
            name, line = type(module).__name__, definition(forward)
            return self._kernels.whole(name, pure, (state, *args), kwargs, line=line)

        return whole

    def _is_ours(self) -> bool:
        """The hooks are global, and another thread may be running a model too."""
        return self._observer in torch.utils._python_dispatch._get_current_dispatch_mode_stack()

    def _enter(self, module: Any, args: Any) -> None:
        if self._is_ours():
            places = self._places
            if id(module) not in places.names and not places.stack:
                with self._observer.paused():
                    self._adopt(dict(module.named_modules(prefix=places.unused_name(module))))
            # One that the model has not registered counts as a part of its caller.
            places.stack.append(places.names.get(id(module), "".join(places.stack[-1:])))
            self._entered.add(self._places.stack[-1])
            self._progress(
                len(self._entered) / len(self._modules) / (1 + 2 * self._request.backward)
            )

    def _leave(self, module: Any, args: Any, result: Any) -> None:
        if self._is_ours() and self._places.stack:
            name = self._places.stack.pop()
            self._raised_in = (self._raised_in or name) if sys.exception() else ""

    def _keep(self, named: list[tuple[str, Any]], *, is_gradient: bool) -> None:
        with self._observer.paused():
            for name, tensor in named:
                if is_dense(tensor) and (dtype := format_of(tensor.dtype)) and tensor.numel():
                    region = self.recording.read(tensor, Place("", "(the outputs)"))
                    region.memory.last_use = sys.maxsize
                    origin = self.recording.storages.state(tensor).marks.origin
                    values = numbers(tensor.detach().clone() if tensor.itemsize > 2 else tensor)
                    self.outputs.append(Output(name, values, dtype, is_gradient, origin))
                    self.regions.append(region)

    def _gradients(self, outputs: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Of the loss, or else of the outputs' sum with fixed random weights."""
        with self._observer.paused():
            varying = {name: y for name, y in outputs if y.requires_grad}
            losses = [y for name, y in varying.items() if name in ("loss", "output.loss")]
            ends = losses or list(varying.values())
            if not ends:
                raise UsageError(
                    "There is nothing to differentiate: no output requires a gradient."
                )
            if losses and losses[0].numel() != 1:
                raise UsageError(
                    f"The loss must be one number, not of shape {list(losses[0].shape)}."
                )
            generator = torch.Generator().manual_seed(self._request.seed)
            upstreams = [torch.randn(y.shape, generator=generator).to(y) for y in ends]
            if len(ends) == 1 and ends[0].numel() == 1:
                upstreams = [torch.ones_like(ends[0])]
            inputs = _leaves_of(ends)
        with plainly():
            found = pulled_back(ends, upstreams, inputs)
        labels = (self._labels.get(id(x), f"a tensor of shape {list(x.shape)}") for x in inputs)
        return [(f"the gradient of {label}", g) for label, g in zip(labels, found, strict=True)]


def _leaves_of(outputs: list[Any]) -> list[Any]:
    seen, pending, found = set(), [y.grad_fn for y in outputs], []
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            found += [node.variable] if hasattr(node, "variable") else []
    return found
