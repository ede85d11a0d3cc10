"""The writes by name. Only the selected one's code enters a stage's key."""

WRITES = {
    "structural": "retentia.components.cortex.writes.structural:StructuralWrite",
    "synaptic": "retentia.components.cortex.writes.synaptic:SynapticWrite",
}
