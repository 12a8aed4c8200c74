"""From the experts' outputs to one mass, and from that to maps."""
