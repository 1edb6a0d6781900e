"""Principal components, factor models, auto-encoders and Boltzmann machines."""
