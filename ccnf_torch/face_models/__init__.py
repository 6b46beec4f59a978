"""The face networks and Pao's classifiers. `ccnf_torch.plugins` registers them as models."""
