"""The parts of a C header that read an action mask and give an element of the action space."""

import string

import numpy as np

from fastdqn.policy import actions, columns
from fastdqn.policy.info import PolicyInfo
from fastdqn.policy.policy import Policy

PARTS = string.Template("""\
/* The joint actions count through the choices of an action's parts, the last part fastest. */
#define ${NAME}_ACTION_PARTS $parts
static const int ${name}_choices[$parts] = {$nvec};
static const int ${name}_starts[$parts] = {$start};""")

JOINT_MASK = string.Template("""\
/* Fills a mask of ${NAME}_ACTIONS values from the masks of the parts, $total values in a row. */
static inline void ${name}_joint_mask(const unsigned char *parts, unsigned char *mask) {
    for (int i = 0; i < ${NAME}_ACTIONS; ++i) {
        int rest = i, offset = $total;
        mask[i] = 1;
        for (int part = ${NAME}_ACTION_PARTS - 1; part >= 0; --part) {
            offset -= ${name}_choices[part];
            if (!parts[offset + rest % ${name}_choices[part]]) mask[i] = 0;
            rest /= ${name}_choices[part];
        }
    }
}""")

ACT = string.Template("""\
/* $comment */
static inline int ${name}_act(const float *observation$parameters) {
    float q[${NAME}_ACTIONS];
    int best = 0;
    ${name}_q_values(observation$mask, q);
    for (int i = 1; i < ${NAME}_ACTIONS; ++i)
        if (q[i] > q[best]) best = i;
$ending    return best + ${NAME}_FIRST_ACTION;
}""")

NONE_LEGAL = "    if (q[best] < -3.4e38f) return ${NAME}_FIRST_ACTION - 1;\n"

ELEMENT = """\
    for (int part = ${NAME}_ACTION_PARTS - 1, rest = best; part >= 0; --part) {
        action[part] = ${name}_starts[part] + rest % ${name}_choices[part];
        rest /= ${name}_choices[part];
    }
"""


def mask_parameter(info: PolicyInfo) -> str:
    """What follows `observation` among a function's parameters."""
    return ", const unsigned char *mask" if info.masked and info.mask_start is None else ""


def _observed_mask(policy: Policy, start: int, name: str) -> list[str]:
    """Statements that fill `mask` from the observation."""
    info, layout = policy.info, columns.columns(policy.info.space, len(policy.center))
    place = np.searchsorted(np.cumsum([column.width for column in layout]), start, "right")
    shape = actions.observed_mask_shape(info)
    form, size = actions.form_of(shape, info.actions, info.action_space), int(np.prod(shape))
    array, value = "mask" if form == "joint" else "parts", f"observation[{place} + i] > 0.0f"
    if form == "bits":
        size, value = 2 * size, f"(int)observation[{place} + i / 2] != 1 - i % 2"
    fill = f"for (int i = 0; i < {size}; ++i) {array}[i] = {value};"
    declared = f"unsigned char mask[{int(info.actions)}];"
    if form == "joint":
        return [declared, fill]
    return [declared, f"unsigned char parts[{size}];", fill, f"{name}_joint_mask(parts, mask);"]


def masking(policy: Policy, name: str) -> tuple[list[str], list[str]]:
    """The definitions that actions need, and statements that set illegal ones to -inf in `q`."""
    info, definitions, names = policy.info, [], {"name": name, "NAME": name.upper()}
    if space := info.action_space:
        lists = {k: ", ".join(map(str, np.ravel(space[k]).tolist())) for k in ("nvec", "start")}
        definitions.append(PARTS.substitute(names | lists, parts=np.size(space["nvec"])))
        if info.masked:
            definitions.append(JOINT_MASK.substitute(names, total=np.sum(space["nvec"])))
    if not info.masked:
        return definitions, []
    return definitions, [
        *([] if info.mask_start is None else _observed_mask(policy, info.mask_start, name)),
        "float lowest = -3e38f; /* twice this is minus infinity */",
        f"for (int i = 0; i < {int(info.actions)}; ++i) q[i] = mask[i] ? q[i] : lowest + lowest;",
    ]


def act(info: PolicyInfo, name: str) -> str:
    """The function that chooses the action."""
    names, compound = {"name": name, "NAME": name.upper()}, bool(info.action_space)
    first = f"{name.upper()}_FIRST_ACTION"
    comment = f"The action to take, counted from {first}."
    if compound:
        comment = "Writes the parts of the action to take, and returns its number."
    if info.masked:
        comment += f"\n * If none is legal, it returns {first} - 1."
    return ACT.substitute(
        names,
        comment=comment,
        parameters=mask_parameter(info) + ", int *action" * compound,
        mask=", mask" if mask_parameter(info) else "",
        ending=string.Template(NONE_LEGAL * info.masked + ELEMENT * compound).substitute(names),
    )
