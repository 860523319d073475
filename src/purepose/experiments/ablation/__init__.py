"""The ablation study of the EA6D paper (Table 4). Only its CLI command imports this package."""
