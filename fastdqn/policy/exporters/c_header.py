"""A policy as one C header that includes nothing, allocates nothing and uses no double."""

import json
import re
import string
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from fastdqn.config.env_name import short_name
from fastdqn.errors import ConfigError
from fastdqn.policy import columns, heads
from fastdqn.policy.exporters import c_actions, c_layers
from fastdqn.policy.exporters.c_layers import array, literal, loop
from fastdqn.policy.policy import Policy
from fastdqn.version import __version__

HEADER = string.Template("""\
/* The greedy policy of step $steps in $env, written by fastdqn $version.
 *
 * An observation is ${NAME}_OBSERVATIONS raw values, with a Discrete one as its number:
$legend
 *
$facts
 */
#ifndef ${NAME}_FASTDQN_H
#define ${NAME}_FASTDQN_H

#define ${NAME}_OBSERVATIONS $observations
#define ${NAME}_ACTIONS $actions
#define ${NAME}_FIRST_ACTION ($first_action)

$names

$definitions

/* Writes the value of each of the ${NAME}_ACTIONS actions to q.$illegal */
static inline void ${name}_q_values(const float *observation$mask, float *q) {
$body
}

$act

#endif
""")

CELL = string.Template("""\
/* A value past an edge of the table falls in the cell at that edge. */
static inline long ${name}_cell(float x, long cells) {
    return x >= (float)cells ? cells - 1 : x > 0.0f ? (long)x : 0;
}""")


SOFT_GAP = string.Template("""\
/* temperature * log(sum(exp((q - best) / temperature))), by series, so that it needs no library. */
static inline float ${name}_soft_gap(const float *q, float best, float temperature) {
    float total = 0.0f, logarithm = 0.0f;
    for (int i = 0; i < ${NAME}_ACTIONS; ++i) total += ${name}_exp((q[i] - best) / temperature);
    for (; total > 1.5f; total *= 0.5f) logarithm += 0.69314718f;
    float ratio = (total - 1.0f) / (total + 1.0f), power = 2.0f * ratio;
    for (int n = 1; n < 12; n += 2, power *= ratio * ratio) logarithm += power / (float)n;
    return temperature * logarithm;
}""")


def _plain(text: str) -> str:
    """A user's text, with nothing left that could end a comment."""
    return re.sub(r"[^\w .,-]", "_", text, flags=re.ASCII)


def _commented(value: Any) -> str:
    """JSON in ASCII, with nothing that opens or ends a comment, or makes a trigraph."""
    text = json.dumps(value)
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", text)


def _string(text: str) -> str:
    """A C string of its UTF-8 bytes. Octal escapes end after three digits, unlike hex ones."""
    data = text.encode(errors="backslashreplace").decode("latin-1")
    special = r'[^ -~]|["\\?]|(?<=\*)/|(?<=/)\*'
    return '"' + re.sub(special, lambda found: f"\\{ord(found[0]):03o}", data) + '"'


def _names(facts: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Macros, so that a program which leaves them unused has no warning and none of their bytes."""
    for key, value in facts.items():
        if key.endswith("_names"):
            yield f"#define {prefix}_{key.upper()} {{{', '.join(map(_string, value))}}}"
        elif key == "score":
            yield f"#define {prefix}_SCORE ({literal(value)})"
        elif key in ("env", "env_params"):
            text = value if isinstance(value, str) else json.dumps(value)
            yield f"#define {prefix}_{key.upper()} {_string(text)}"


def _features(policy: Policy, name: str) -> Iterator[str]:
    """Statements that fill `x0` with the flat, scaled observation."""
    size, source, raw, flat = len(policy.center), "observation", 0, 0
    yield f"float x0[{size}];"
    for part in columns.parts(policy.info.space, size) if policy.info.space else ():
        source = "x0"
        if not part.columns[0].choices:
            yield loop(count := len(part.columns), f"x0[{flat} + i] = observation[{raw} + i]")
            raw, flat = raw + count, flat + count
            continue
        for column in part.columns:
            chosen = f"(long)observation[{raw}] == {column.choices.start}L + i"
            yield loop(column.width, f"x0[{flat} + i] = {chosen} ? 1.0f : 0.0f")
            raw, flat = raw + 1, flat + column.width
    yield loop(size, f"x0[i] = ({source}[i] - {name}_center[i]) * {name}_scale[i]")


def _scaling(policy: Policy, name: str) -> list[str]:
    return [array(f"{name}_center", policy.center), array(f"{name}_scale", policy.scale)]


def _network(policy: Policy, name: str) -> tuple[list[str], list[str]]:
    """The definitions that the network needs, and the statements that fill `q`."""
    weights, statements = c_layers.layers(policy, name)
    return [*_scaling(policy, name), *weights], [*_features(policy, name), *statements]


def _table(policy: Policy, name: str) -> tuple[list[str], list[str]]:
    """The same for a table, whose row is found as `encoding.cell` does."""
    grid, space = [int(cells) for cells in policy.info.grid], policy.info.space
    actions = int(policy.info.actions)
    if space and "n" in space:
        definitions = []
        body = [f"long row = {name}_cell(observation[0] - {space['start']:.1f}f, {grid[0]});"]
    else:
        definitions, body = _scaling(policy, name), [*_features(policy, name), "long row = 0;"]
        body += [f"row = row * {n} + {name}_cell(x0[{axis}], {n});" for axis, n in enumerate(grid)]
    definitions += [array(f"{name}_table", policy.layers[0][0]), CELL.substitute(name=name)]
    return definitions, [*body, loop(actions, f"q[i] = {name}_table[row * {actions} + i]")]


def _without_bonus(policy: Policy, name: str) -> tuple[list[str], list[str]]:
    """The same for what `Policy.flat_q_values` takes off the network's outputs."""
    info, actions = policy.info, int(policy.info.actions)
    if not info.advantage:
        return [], []
    definitions, log_policy = [], "(q[i] - best)"
    body = ["float best = q[0];", loop(actions, "best = q[i] > best ? q[i] : best")]
    if info.temperature:
        temperature, lowest = (
            literal(value / info.reward_scale)
            for value in (info.temperature, heads.LOWEST_LOG_POLICY)
        )
        definitions.append(SOFT_GAP.substitute(name=name, NAME=name.upper()))
        body.append(f"best += {name}_soft_gap(q, best, {temperature});")
        log_policy = f"({log_policy} < {lowest} ? {lowest} : {log_policy})"
    taken_off = f"{'if (mask[i]) ' * info.masked}q[i] -= {literal(info.advantage)} * {log_policy}"
    return definitions, [*body, loop(actions, taken_off)]


def _legend(policy: Policy) -> Iterator[str]:
    first = 0
    for part in columns.parts(policy.info.space, len(policy.center)):
        last = first + len(part.columns) - 1
        places = f"{first} to {last}" if last > first else first
        yield f" *   {places}: {_plain(columns.joined('observation', part.name))}"
        first = last + 1


def encode(policy: Policy, name: str, note: str, facts: Mapping[str, Any]) -> bytes:
    """The header, which is both C99 and C++. Its first comment ends in `note` and `facts`."""
    if policy.network.module:
        raise ConfigError(
            "a C header holds only fastdqn's own layers, and this policy is a module that trained "
            "by autograd; export it as .onnx"
        )
    info = policy.info
    definitions, body = [], []
    for stage in (_table if info.grid else _network, c_actions.masking, _without_bonus):
        more_definitions, statements = stage(policy, name)
        definitions += more_definitions
        body += statements
    return HEADER.substitute(
        name=name,
        NAME=name.upper(),
        version=__version__,
        env=_plain(short_name(info.env)),
        steps=_plain(str(info.env_steps)),
        mask=c_actions.mask_parameter(info),
        illegal="\n * It is minus infinity where the mask is 0." * info.masked,
        act=c_actions.act(info, name),
        legend="\n".join([*_legend(policy), *(f" * {line}" for line in textwrap.wrap(note, 96))]),
        facts="\n".join(f" * {key}: {_commented(value)}" for key, value in facts.items()),
        names="\n".join(_names(facts, name.upper())),
        observations=len(columns.columns(info.space, len(policy.center))),
        actions=int(info.actions),
        first_action=int(info.first_action),
        definitions="\n\n".join(c_layers.functions_called(definitions + body, name) + definitions),
        body=textwrap.indent("\n".join(body), "    "),
    ).encode("ascii")
