"""Recognizes a scripted nn.Transformer, its encoder and decoder, and their layers.

The saved code is followed in several situations, with texts for tensors. In each it must give the
text of what today's class computes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import Layer, Node, Plan, Setting, option
from modelconv.decompiler.recover import stock
from modelconv.decompiler.recover.terms import Situation, Term, Terms, term
from modelconv.decompiler.recover.weighted import NoMatchError, require
from modelconv.script.evaluate.machine import RaisedError
from modelconv.script.ir import tree
from modelconv.script.ir.tree import Expr, MethodCall

_DECODING = "tgt_mask memory_mask tgt_key_padding_mask memory_key_padding_mask"
# Today's parameters of `forward`. Older releases lack the last few.
_PARAMETERS = {
    "Transformer": "src tgt src_mask tgt_mask memory_mask src_key_padding_mask tgt_key_padding_mask"
    " memory_key_padding_mask src_is_causal tgt_is_causal memory_is_causal",
    "TransformerEncoder": "src mask src_key_padding_mask is_causal",
    "TransformerDecoder": f"tgt memory {_DECODING} tgt_is_causal memory_is_causal",
    "TransformerEncoderLayer": "src src_mask src_key_padding_mask is_causal",
    "TransformerDecoderLayer": f"tgt memory {_DECODING} tgt_is_causal memory_is_causal",
}
_TODAYS_ATTRIBUTES = words("activation_relu_or_gelu d_model nhead num_layers training")
# Only the first two can take a fast path.
_SITUATIONS = (
    Situation(),
    Situation(answer=True),
    Situation(training=True),
    Situation(gradients=True, answer=True),
    Situation(rank=2),
)
_FUSED = "_transformer_encoder_layer_fwd"
_Arguments = Mapping[str, Any]


def recognize(plan: Plan, attentions: Mapping[Node, tuple[Layer, bool]]) -> None:
    """Each attention comes with whether it takes all masks as today's does."""
    nodes = [node for node in plan.root.walk() if node.torch_class in _PARAMETERS]
    search = _Search(plan, attentions)
    for node in (node for node in nodes if node.methods):
        uses = [use for use, _ in stock.uses_from_outside(plan, [node])[node]]
        calls = [use for use in uses if isinstance(use, MethodCall)]
        names = _PARAMETERS[node.torch_class].split()
        given = (pair for call in calls for pair in zip(names, call.operands, strict=False))
        masks = [x for name, x in given if name.endswith("mask") and syntax.constant(x) is not None]
        with suppress(NoMatchError):
            require(all(_is_supported(plan, use, node) for use in uses))
            is_masked = bool(masks or not calls or not node.path)
            inside = (inner for inner in node.walk() if inner.torch_class in _PARAMETERS)
            _replace(plan, node, {inner: search.layer(inner, is_masked) for inner in inside})


def _is_supported(plan: Plan, use: stock.Reach, node: Node) -> bool:
    if isinstance(use, MethodCall):
        return isinstance(use, syntax.LayerCall) or (plan.owner(use), use.name) == (node, "forward")
    if not isinstance(use, tree.GetAttr):
        return False
    return use.name in _TODAYS_ATTRIBUTES or use.name not in plan.owner(use).attributes


def _replace(plan: Plan, node: Node, layers: Mapping[Node, Layer]) -> None:
    parameters = node.methods["forward"].parameters
    for inner in node.walk():
        if inner in layers or inner.torch_class == "ModuleList":
            inner.become(layers.get(inner))

    def redirect(call: Expr) -> Expr:
        if type(call) is not MethodCall or syntax.path_of(call.owner) != node.path:
            return call
        pairs = list(zip(parameters, call.operands, strict=True))
        named = {
            x.variable.name: y
            for x, y in pairs
            if x.default and syntax.constant(y) is not syntax.constant(x.default)
        }
        operands = (*(y for x, y in pairs if not x.default), *named.values())
        return syntax.LayerCall(call.owner, "forward", operands, call.type, tuple(named))

    plan.rewrite_expressions(redirect)


class _Search:
    def __init__(self, plan: Plan, attentions: Mapping[Node, tuple[Layer, bool]]) -> None:
        self._plan, self._attentions = plan, attentions
        self._known: dict[Hashable, Layer | None] = {}

    def layer(self, node: Node, is_masked: bool) -> Layer:
        """Where masks are never given, old code means what today's does in more cases."""
        require(not any(inner.hooks or inner.original for inner in node.walk()))
        key = (is_masked, *((stock.class_of(x), x.layer) for x in node.walk()))
        if key not in self._known:
            self._known[key] = None
            with suppress(NoMatchError, RaisedError, KeyError):
                candidates = self._candidates(node, is_masked)
                fitting = (x for x in candidates if self._agrees(node, x, is_masked))
                self._known[key] = next(fitting, None)
        if (layer := self._known[key]) is None:
            raise NoMatchError
        return layer

    def _part(self, node: Node, kind: str, is_masked: bool) -> Layer:
        require(node.torch_class == kind)
        return self.layer(node, is_masked)

    def _candidates(self, node: Node, is_masked: bool) -> Iterator[Layer]:
        name, children = node.torch_class, node.children
        require(not node.tensors)
        if name.endswith("Layer"):
            yield from self._layers(node, is_masked)
            return
        if name == "Transformer":
            require(list(children) == ["encoder", "decoder"])
            parts = {x: self._part(y, name + x.title(), is_masked) for x, y in children.items()}
            settings = [Setting(x, node.attributes[x].value) for x in ("d_model", "nhead")]
            settings += (option(f"custom_{x}", layer) for x, layer in parts.items())
            yield Layer(name, (*settings, option("batch_first", _flag(node, "batch_first"), False)))
            return
        require(list(children) in (["layers"], ["layers", "norm"]))
        require(children["layers"].torch_class == "ModuleList" and children["layers"].children)
        stack = list(children["layers"].children.values())
        first, *others = {self._part(x, f"{name}Layer", is_masked) for x in stack}
        norm = children["norm"].layer if "norm" in children else None
        require(not others and (norm is not None) == ("norm" in children))
        settings = [Setting("layer", first), Setting("num_layers", len(stack))]
        settings.append(option("norm", norm, None))
        if name == "TransformerEncoder":
            nests = _flag(node, "use_nested_tensor") and _has_fast_path(first)
            settings.append(option("enable_nested_tensor", nests and not first["norm_first"], True))
            settings.append(option("mask_check", _flag(node, "mask_check") or not nests, True))
        yield Layer(name, tuple(settings))

    def _layers(self, node: Node, is_masked: bool) -> Iterator[Layer]:
        is_decoder = "Decoder" in node.torch_class
        attentions = ["self_attn", "multihead_attn"][: 1 + is_decoder]
        norms = [f"norm{n}" for n in range(1, 3 + is_decoder)]
        dropouts = ["dropout", *(name.replace("norm", "dropout") for name in norms)]
        names = [*attentions, "linear1", dropouts[0], "linear2", *norms, *dropouts[1:]]
        # A copy of today's decoder layer forgets an activation that is a module.
        require(list(node.children) in (names, names + ["activation"] * (not is_decoder)))
        found = [self._attentions[node.children[name]] for name in attentions]
        require(len(set(found)) == 1 and (found[0][1] or not is_masked))
        parts = {
            x: y.layer for x, y in node.children.items() if y.layer and y.layer.training is None
        }
        attention, first, norm = found[0][0], parts["linear1"], parts["norm1"]
        width, inner, bias = attention["embed_dim"], first["out_features"], attention["bias"]
        require(first.name == "Linear" and (first["in_features"], first["bias"]) == (width, bias))
        require(parts["linear2"] == first.having(in_features=inner, out_features=width))
        require(norm.name == "LayerNorm" and all(parts[name] == norm for name in norms))
        shapes = {name: x.shape for name, x in node.children["norm1"].tensors.items()}
        require(shapes == dict.fromkeys(("weight", "bias")[: 1 + bool(bias)], (width,)))
        for dropout in (parts[name] for name in dropouts):
            require((dropout.name, dropout["p"]) == ("Dropout", attention["dropout"]))
            require(not dropout.in_place)
        require(
            attention.training is None and attention["dtype"] == first["dtype"] == norm["dtype"]
        )
        activations = [parts["activation"]] if "activation" in node.children else ["relu", "gelu"]
        for activation in activations:
            # Today's fast path takes any GELU for the exact one.
            require(isinstance(activation, str) or activation["approximate"] in (None, "none"))
            settings = (
                Setting("d_model", width),
                Setting("nhead", attention["num_heads"]),
                option("dim_feedforward", inner, 2048),
                option("dropout", attention["dropout"], 0.1),
                option("activation", activation, "relu"),
                option("layer_norm_eps", norm["eps"], 1e-5),
                option("batch_first", attention["batch_first"], False),
                option("norm_first", _flag(node, "norm_first"), False),
                option("bias", bias, True),
                *(setting for setting in first.settings if setting.name == "dtype"),
            )
            yield Layer(node.torch_class, settings)

    def _agrees(self, node: Node, layer: Layer, is_masked: bool) -> bool:
        forward, todays = node.methods["forward"], _PARAMETERS[layer.name].split()
        names = [parameter.variable.name for parameter in forward.parameters]
        require(names == todays[: len(names)])
        require(all(x == "forward" or x.startswith("_") for x in node.methods))
        hints = [name for name in todays if name.endswith("causal")]
        absent: dict[str, Any] = dict.fromkeys(todays)
        absent |= {x: False for x in hints if layer.name.endswith("Layer") or "memory" in x}
        for name, parameter in zip(names, forward.parameters, strict=True):
            is_tensor = name in ("src", "tgt", "memory")
            require(
                syntax.constant(parameter.default)
                is (syntax.UNKNOWN if is_tensor else absent[name])
            )
            absent[name] = Term(name) if is_tensor else absent[name]
        masks = [name for name in todays if name.endswith("mask")] if is_masked else []
        require(not is_masked or names == todays)
        situations = (replace(x, width=layer["d_model"] or 2) for x in _SITUATIONS)
        options: list[dict[str, Any]] = [{}, *({x: Term(x, is_bool=True)} for x in masks)]
        options += ({**{x: Term(x) for x in masks}, hint: True} for hint in hints if masks)
        for situation, given in product(situations, options):
            arguments = absent | given
            terms = Terms(self._plan, node, situation, self._attentions.keys())
            found = terms.run(forward, [arguments[name] for name in names])
            if found not in _results(layer, arguments, situation):
                return False
        return True


def _flag(node: Node, name: str) -> bool:
    saved = node.attributes.get(name)
    return (saved.value if saved else syntax.constant(node.finals.get(name))) is True


def _has_fast_path(layer: Layer) -> bool:
    activation, heads = layer["activation"], layer["nhead"]
    is_plain = not isinstance(activation, Layer) or activation.name in ("ReLU", "GELU")
    is_even = isinstance(heads, int) and heads % 2 == 0
    return bool(layer["batch_first"] and layer["bias"] and is_plain and is_even)


def _results(layer: Layer, given: _Arguments, situation: Situation) -> list[Term]:
    """What today's class computes, and whatever else is the same."""
    is_fast = situation == Situation(answer=situation.answer)
    if layer.name == "Transformer":
        encoding = ("src", "src_mask", "src_key_padding_mask", "src_is_causal")
        given = {**given, "memory": term("encoder", *(given[name] for name in encoding))}
        return [term("decoder", *(given[x] for x in _PARAMETERS["TransformerDecoder"].split()))]
    if not layer.name.endswith("Layer"):
        return [_stacked(layer, given, situation, is_fast)]
    if layer.name == "TransformerDecoderLayer":
        return [_stepwise(layer, given)]
    source, *masks, _ = given.values()
    is_gelu = getattr(layer["activation"], "name", layer["activation"]) in ("gelu", "GELU")
    weights = [Term(f"self_attn.in_proj_{x}") for x in ("weight", "bias")]
    for part in ("self_attn.out_proj", "norm1", "norm2", "linear1", "linear2"):
        weights += (Term(f"{part}.weight"), Term(f"{part}.bias"))
    settings = is_gelu, layer["norm_first"], layer["layer_norm_eps"]
    merged = [term("merged", *masks)] * 2 if any(masks) else []
    sizes = layer["d_model"], layer["nhead"]
    fused = term(_FUSED, source, *sizes, *weights[:4], *settings, *weights[4:], *merged)
    # The two differ for a row that is all masked, and for a mask that only shifts the scores.
    if any(masks):
        return [fused if is_fast and _has_fast_path(layer) else _stepwise(layer, given)]
    return [fused, _stepwise(layer, given)]


def _stacked(layer: Layer, given: _Arguments, situation: Situation, is_fast: bool) -> Term:
    (name, x), *rest = given.items()
    others, source = dict(rest), x
    hint, mask = ("is_causal", "mask") if name == "src" else ("tgt_is_causal", "tgt_mask")
    if others[hint] is None:
        others[hint] = others[mask] is not None and situation.answer
    padding = others.get("src_key_padding_mask")
    nests = layer["enable_nested_tensor"] and is_fast and padding and not others[mask]
    if nests := nests and (situation.answer or not layer["mask_check"]):
        x = term("_nested_tensor_from_mask", x, term("logical_not", padding))
        others["src_key_padding_mask"] = None
    for index in range(int(str(layer["num_layers"]))):
        x = term(f"layers.{index}", x, *others.values())
    if nests:
        x = term("to_padded_tensor", x, 0.0, situation.size(source))
    return term("norm", x) if layer["norm"] else x


def _stepwise(layer: Layer, given: _Arguments) -> Term:
    def attention(name: str, x: Term, keys: Term, side: str) -> Term:
        masks = given[f"{side}_key_padding_mask"], given[f"{side}_mask"]
        return term(
            name, x, keys, keys, *masks, given.get(f"{side}_is_causal", given.get("is_causal"))
        )

    def feed_forward(x: Term) -> Term:
        activation = layer["activation"]
        x = term(activation if isinstance(activation, str) else "activation", term("linear1", x))
        return term("linear2", term("dropout", x))

    side = next(iter(given))
    steps = [lambda x: attention("self_attn", x, x, side), feed_forward]
    if side == "tgt":
        steps.insert(1, lambda x: attention("multihead_attn", x, given["memory"], "memory"))
    x: Term = given[side]
    for number, step in enumerate(steps, 1):
        norm, dropout = f"norm{number}", f"dropout{number}"
        if layer["norm_first"]:
            x = term("add", x, term(dropout, step(term(norm, x))))
        else:
            x = term(norm, term("add", x, term(dropout, step(x))))
    return x
