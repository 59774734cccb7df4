# Paths start at the package's root.
Collections:
- Name: Zoo
  License: Apache License 2.0
  README: zoo/README.md
  Frameworks:
  - PyTorch
Models:
- Name: streets
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 82.32
  Config: configs/zoo/streets.py
  Weights: zoo/streets.safetensors
  License: CC BY-NC 4.0
- Name: streets-fast
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 78.51
  Config: configs/zoo/streets_fast.py
  Weights: zoo/streets-fast.safetensors
  License: CC BY-NC 4.0
- Name: clothes
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: Clothing Co-Parsing
    Metrics:
      mIoU: 25.45
  Config: configs/zoo/clothes.py
  Weights: zoo/clothes.safetensors
  License: Apache-2.0
- Name: facades
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: Building facades
    Metrics:
      mIoU: 56.34
  Config: configs/zoo/facades.py
  Weights: zoo/facades.safetensors
  License: CC BY 4.0
- Name: potholes
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: Potholes
    Metrics:
      mIoU: 73.78
  Config: configs/zoo/potholes.py
  Weights: zoo/potholes.safetensors
  License: CC BY 4.0
- Name: voc
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: PASCAL VOC 2012
    Metrics:
      mIoU: 87.61
  Config: configs/zoo/voc.py
  Weights: zoo/voc.safetensors
  License: For research only
- Name: voc-moe-spnet
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: PASCAL VOC 2012
    Metrics:
      mIoU: 81.03
  Config: configs/zoo/voc_moe_spnet.py
  Weights: zoo/voc-moe-spnet.safetensors
  License: For research only
- Name: voc-moe-spnet-baseline
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: PASCAL VOC 2012
    Metrics:
      mIoU: 80.87
  Config: configs/zoo/voc_moe_spnet_baseline.py
  Weights: zoo/voc-moe-spnet-baseline.safetensors
  License: For research only
- Name: voc-fcn-ahfa
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: PASCAL VOC 2012
    Metrics:
      mIoU: 81.71
  Config: configs/zoo/voc_fcn_ahfa.py
  Weights: zoo/voc-fcn-ahfa.safetensors
  License: For research only
- Name: voc-fcn-ahfa-baseline
  In Collection: Zoo
  Results:
    Task: Semantic Segmentation
    Dataset: PASCAL VOC 2012
    Metrics:
      mIoU: 81.71
  Config: configs/zoo/voc_fcn_ahfa_baseline.py
  Weights: zoo/voc-fcn-ahfa-baseline.safetensors
  License: For research only
