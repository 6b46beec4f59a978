"""Train and score a model, as in `python train.py model=ccnf features=hrff`."""

from ccnf_torch.training.main import main

if __name__ == "__main__":
    main()
