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
def _activate(
    piece: tl.tensor,
    place: tl.tensor,
    units: tl.tensor,
    KEEP: tl.constexpr,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    """A piece of a layer's outputs. It and its activation's input are kept if they have to be."""
    L: tl.constexpr = P.layers[N]
    if KEEP and L.needs_input:
        _keep(place + L.outputs * P.lanes, piece, units, L.outputs, P)
    if L.activated:
        piece = L.activate((piece,))[0][0]
    if KEEP or L.outputs > L.columns:
        _keep(place, piece, units, L.outputs, P)
    return piece


@triton.jit
def _dense(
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
        result = _activate(result + biases[:, None], place, outputs, KEEP, N, P)
    return _hand_on(result, place, wide)


@triton.jit
def _statistics(
    values: tl.tensor, PITCH: tl.constexpr, N: tl.constexpr, P: tl.constexpr
) -> tl.tuple:
    """Each lane's mean, and the inverse of its deviation, for LayerNorm."""
    L: tl.constexpr = P.layers[N]
    mean, variance = tl.full((P.lanes,), 0, tl.float32), tl.full((P.lanes,), 0, tl.float32)
    for column in range(0, L.outputs, L.columns):
        mean += tl.sum(_piece(values, PITCH, column + tl.arange(0, L.columns), L.outputs), 0)
    mean /= L.outputs
    for column in range(0, L.outputs, L.columns):
        centered = _centered(values, PITCH, column + tl.arange(0, L.columns), mean, L.outputs)
        variance += tl.sum(centered * centered, 0)
    return mean, 1 / tl.sqrt_rn(variance / L.outputs + L.eps)


@triton.jit
def _centered(
    values: tl.tensor, PITCH: tl.constexpr, units: tl.tensor, mean: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    return tl.where(
        units[:, None] < COUNT, _piece(values, PITCH, units, COUNT) - mean[None, :], 0.0
    )


@triton.jit
def _gained(piece: tl.tensor, flat: tl.tensor, units: tl.tensor, L: tl.constexpr) -> tl.tensor:
    """`piece` times LayerNorm's gains."""
    if L.affine:
        piece *= tl.load(flat + L.offset + units, units < L.pitch, 0.0)[:, None]
    return piece


@triton.jit
def _layer_norm(
    flat: tl.tensor,
    values: tl.tensor,
    PITCH: tl.constexpr,
    place: tl.tensor,
    KEEP: tl.constexpr,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    L: tl.constexpr = P.layers[N]
    mean, inverse = _statistics(values, PITCH, N, P)
    result = tl.full((L.columns, P.lanes), 0, tl.float32)
    for column in range(0, L.outputs, L.columns):
        units = column + tl.arange(0, L.columns)
        result = _centered(values, PITCH, units, mean, L.outputs) * inverse[None, :]
        result = _gained(result, flat, units, L)
        if L.affine:
            result += tl.load(flat + L.offset + L.pitch + units, units < L.pitch, 0.0)[:, None]
        result = _activate(result, place, units, KEEP, N, P)
    return _hand_on(result, place, L.outputs > L.columns)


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
        if P.layers[n].normalizes:
            values = _layer_norm(flat, values, P.lanes if n else PITCH, place, KEEP, n, P)
        else:
            values = _dense(flat, values, P.lanes if n else PITCH, place, KEEP, n, P)
    _dense(flat, values, P.lanes if P.depth > 1 else PITCH, outputs, True, P.depth - 1, P)


@triton.jit
def _accumulate(cells: tl.tensor, values: tl.tensor, mask: tl.tensor, again: tl.tensor) -> None:
    if again:
        values += tl.load(cells, mask, 0.0)
        tl.debug_barrier()
    tl.store(cells, values, mask)


@triton.jit
def _add_biases(
    gradient: tl.tensor, again: tl.tensor, piece: tl.tensor, units: tl.tensor, L: tl.constexpr
) -> None:
    """Add the gradient of these units' biases, from a `piece` of their own."""
    sums = tl.sum(piece, 1) if L.bias else tl.full(units.shape, 0, tl.float32)
    _accumulate(gradient + L.offset + L.inputs * L.pitch + units, sums, units < L.pitch, again)


@triton.jit
def _hand_back(
    piece: tl.tensor,
    values: tl.tensor,
    place: tl.tensor,
    units: tl.tensor,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    """A piece of the gradients of layer `N`'s output `values`, taken through its activation."""
    L: tl.constexpr = P.layers[N]
    if L.needs_input:
        values = _piece(place + L.outputs * P.lanes, P.lanes, units, L.outputs)
    if L.activated:
        piece = L.gradient((values,), (piece,))[0][0]
    if L.outputs > L.columns:  # the gradients take the place of the values
        tl.debug_barrier()
        _keep(place, piece, units, L.outputs, P)
    return piece


@triton.jit
def _layer_norm_backward(
    flat: tl.tensor,
    gradient: tl.tensor,
    again: tl.tensor,
    layer_inputs: tl.tensor,
    PITCH: tl.constexpr,
    gradients: tl.tensor,
    N: tl.constexpr,
    P: tl.constexpr,
) -> tl.tensor:
    """As `_dense_backward`. The gradients lose their mean, and their part along the inputs."""
    L: tl.constexpr = P.layers[N]
    mean, inverse = _statistics(layer_inputs, PITCH, N, P)
    total, along = tl.full((P.lanes,), 0, tl.float32), tl.full((P.lanes,), 0, tl.float32)
    for column in range(0, L.outputs, L.columns):
        units = column + tl.arange(0, L.columns)
        normal = _centered(layer_inputs, PITCH, units, mean, L.outputs) * inverse[None, :]
        piece = _piece(gradients, P.lanes, units, L.outputs)
        if L.affine:
            _accumulate(
                gradient + L.offset + units, tl.sum(piece * normal, 1), units < L.pitch, again
            )
            _add_biases(gradient, again, piece, units, L)
        piece = _gained(piece, flat, units, L)
        total += tl.sum(piece, 0)
        along += tl.sum(piece * normal, 0)
    result = tl.full((L.columns, P.lanes), 0, tl.float32)
    if N > 0:
        for column in range(0, L.outputs, L.columns):
            units = column + tl.arange(0, L.columns)
            values = _piece(layer_inputs, PITCH, units, L.outputs)
            normal = (values - mean[None, :]) * inverse[None, :]
            piece = _gained(_piece(gradients, P.lanes, units, L.outputs), flat, units, L)
            piece -= (total[None, :] + normal * along[None, :]) / L.outputs
            piece = tl.where(units[:, None] < L.outputs, piece * inverse[None, :], 0.0)
            result = _hand_back(piece, values, layer_inputs, units, N - 1, P)
    return _hand_on(result, layer_inputs, N > 0 and L.outputs > L.columns)


@triton.jit
def _dense_backward(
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
        _add_biases(gradient, again, _piece(gradients, P.lanes, outputs, L.outputs), outputs, L)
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
        if N > 0:
            result = _hand_back(result, values, layer_inputs, inputs, N - 1, P)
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
    for n in tl.static_range(P.depth - 1, -1, -1):
        inputs = workspace + P.layers[n - 1].place * P.lanes if n else x
        if P.layers[n].normalizes:
            gradients = _layer_norm_backward(
                flat, gradient, again, inputs, P.lanes if n else PITCH, gradients, n, P
            )
        else:
            gradients = _dense_backward(
                flat, gradient, again, inputs, P.lanes if n else PITCH, gradients, n, P
            )
