"""What lies between an agent and the environments: wrappers, masks, normalisation, and the checks of a step."""
