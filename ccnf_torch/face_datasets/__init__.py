"""The readers of labelled photos. `ccnf_torch.plugins` registers them as data sets."""
