"""The methods by name. Only the selected one's code enters a stage's key."""

from retentia.components.naming import Table, entry

METHODS = Table(
    "incremental method",
    {
        "hope": entry("incremental.hope", "Hope"),
        "icl": entry("incremental.icl", "InContext"),
        "ewc": entry("incremental.ewc", "EWC"),
        "inca": entry("incremental.inca", "InCA"),
    },
)
