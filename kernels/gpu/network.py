"""A network's passes over one block of lanes. `P` is its `spec.NetworkSpec`.

A layer is multiplied piece by piece, so shared memory does not grow with the network. Values of a
layer that fit one piece stay in registers. Wider ones go through the block's workspace, and are
handed on as a pointer for each lane.

Values are `[units, lanes]`, because Triton shares out a chain of products among warps by rows.
With few lanes as rows, each warp would hold all the weights and do all the work.
"""

import triton
import triton.language as tl


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, P: tl.constexpr) -> tl.tensor:
    return tl.dot(left, right, total, input_precision=P.precision)


@triton.jit
def _piece(
    values: tl.tensor, PITCH: tl.constexpr, units: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    """These `units` of `values`, with zeros from unit `COUNT` on."""
    if len(values.shape) == 1:
        piece = tl.load(values[None, :] + units[:, None] * PITCH, units[:, None] < COUNT, 0.0)
    else:
        piece = values
    return piece


@triton.jit
def _keep(
    place: tl.tensor, piece: tl.tensor, units: tl.tensor, COUNT: tl.constexpr, P: tl.constexpr
) -> None:
    tl.store(place[None, :] + units[:, None] * P.lanes, piece, units[:, None] < COUNT)


@triton.jit
def _hand_on(piece: tl.tensor, place: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    """A layer's only piece, or the place on the workspace where all its pieces were kept."""
    if WIDE:
        tl.debug_barrier()
        handed = place
    else:
        handed = piece
    return handed


@triton.jit
def _cells(flat: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, L: tl.constexpr) -> tl.tuple:
    """The addresses of a piece of weights, and which of them exist."""
    return flat + L.offset + inputs * L.pitch + outputs, (inputs < L.inputs) & (outputs < L.pitch)


@triton.jit
def _layer(
    flat: tl.tensor,
    values: tl.tensor,
    PITCH: tl.constexpr,
    place: tl.tensor,
    KEEP: tl.constexpr,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    L: tl.constexpr = P.layers[N]
    wide: tl.constexpr = L.outputs > L.columns
    result = tl.full((L.columns, P.lanes), 0, tl.float32)
    for column in range(0, L.outputs, L.columns):
        outputs = column + tl.arange(0, L.columns)
        biases = tl.load(flat + L.offset + L.inputs * L.pitch + outputs, outputs < L.pitch, 0.0)
        result = tl.full((L.columns, P.lanes), 0, tl.float32)
        for row in range(0, L.inputs, L.rows):
            inputs = row + tl.arange(0, L.rows)
            cells, exist = _cells(flat, inputs[None, :], outputs[:, None], L)
            weights = tl.load(cells, exist, 0.0)
            result = _dot(weights, _piece(values, PITCH, inputs, L.inputs), result, P)
        result += biases[:, None]
        if L.activated:
            result = L.activate((result,))[0][0]
        if KEEP or wide:
            _keep(place, result, outputs, L.outputs, P)
    return _hand_on(result, place, wide)


@triton.jit
def forward(
    flat: tl.tensor,
    x: tl.tensor,
    PITCH: tl.constexpr,
    workspace: tl.tensor,
    outputs: tl.tensor,
    KEEP: tl.constexpr,
    P: tl.constexpr,
) -> None:
    """From the rows at `x`, `PITCH` apart, to those at `outputs` on the workspace.

    `KEEP` leaves every hidden layer on the workspace for `backward`.
    """
    values = x
    for n in tl.static_range(P.depth - 1):
        place = workspace + P.layers[n].place * P.lanes
        values = _layer(flat, values, P.lanes if n else PITCH, place, KEEP, n, P)
    _layer(flat, values, P.lanes if P.depth > 1 else PITCH, outputs, True, P.depth - 1, P)


@triton.jit
def _accumulate(cells: tl.tensor, values: tl.tensor, mask: tl.tensor, again: tl.tensor) -> None:
    if again:
        values += tl.load(cells, mask, 0.0)
        tl.debug_barrier()
    tl.store(cells, values, mask)


@triton.jit
def _layer_backward(
    flat: tl.tensor,
    gradient: tl.tensor,
    again: tl.tensor,
    layer_inputs: tl.tensor,
    PITCH: tl.constexpr,
    gradients: tl.tensor,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    """Add a layer's gradient, and return the gradients of its inputs."""
    L: tl.constexpr = P.layers[N]
    wide: tl.constexpr = N > 0 and L.inputs > L.rows
    for column in range(0, L.outputs, L.columns):
        outputs = column + tl.arange(0, L.columns)
        sums = tl.sum(_piece(gradients, P.lanes, outputs, L.outputs), 1)
        _accumulate(
            gradient + L.offset + L.inputs * L.pitch + outputs, sums, outputs < L.pitch, again
        )
    result = tl.full((L.rows, P.lanes), 0, tl.float32)
    for row in range(0, L.inputs, L.rows):
        inputs = row + tl.arange(0, L.rows)
        values = _piece(layer_inputs, PITCH, inputs, L.inputs)
        result = tl.full((L.rows, P.lanes), 0, tl.float32)
        for column in range(0, L.outputs, L.columns):
            outputs = column + tl.arange(0, L.columns)
            piece = _piece(gradients, P.lanes, outputs, L.outputs)
            if N > 0:
                cells, exist = _cells(flat, inputs[:, None], outputs[None, :], L)
                result = _dot(tl.load(cells, exist, 0.0), piece, result, P)
                cells, exist = _cells(gradient, inputs[:, None], outputs[None, :], L)
                _accumulate(cells, _dot(values, tl.trans(piece), None, P), exist, again)
            else:  # inputs are few, so the outputs make better rows
                cells, exist = _cells(gradient, inputs[None, :], outputs[:, None], L)
                _accumulate(cells, _dot(piece, tl.trans(values), None, P), exist, again)
        if N > 0:  # noqa: SIM102 - Triton would evaluate both conditions
            if P.layers[N - 1].activated:
                result = P.layers[N - 1].gradient((values,), (result,))[0][0]
        if wide:  # the gradients take the place of the values
            tl.debug_barrier()
            _keep(layer_inputs, result, inputs, L.inputs, P)
    return _hand_on(result, layer_inputs, wide)


@triton.jit
def backward(
    flat: tl.tensor,
    gradient: tl.tensor,
    again: tl.tensor,
    x: tl.tensor,
    PITCH: tl.constexpr,
    workspace: tl.tensor,
    gradients: tl.tensor,
    P: tl.constexpr,
) -> None:
    """Write the lanes' summed gradient; or, `again`, add it to what is there."""
    for n in tl.static_range(P.depth - 1, 0, -1):
        layer_inputs = workspace + P.layers[n - 1].place * P.lanes
        gradients = _layer_backward(flat, gradient, again, layer_inputs, P.lanes, gradients, n, P)
    _layer_backward(flat, gradient, again, x, PITCH, gradients, 0, P)
