Import:
- configs/zoo/metafile.yaml
- configs/moe_spnet/metafile.yaml
- configs/fcn_ahfa/metafile.yaml
- configs/mediated/metafile.yaml
