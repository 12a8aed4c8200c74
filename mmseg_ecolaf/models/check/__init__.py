"""The first stage: what can be told about the sensors before any expert runs."""
