# A model without Weights has not been trained. Paths start at the package's root.
Collections:
- Name: FCN-AHFA
  License: Apache License 2.0
  Metadata:
    Training Data:
    - ADE20K
    - CamVid
    - Pascal VOC 2012 + Aug
  Paper:
    Title: 'MoE-SPNet: A Mixture-of-Experts Scene Parsing Network'
  README: configs/fcn_ahfa/README.md
  Frameworks:
  - PyTorch
Models:
- Name: fcn-ahfa_r18_camvid
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 67.04
  Config: configs/fcn_ahfa/r18_camvid.py
  Weights: zoo/fcn-ahfa_r18_camvid.safetensors
  License: CC BY-NC 4.0
  Credit: The images and labels are CamVid's, by Gabriel Brostow, Julien Fauqueur and Roberto Cipolla.
- Name: fcn-ahfa-baseline_r18_camvid
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/fcn_ahfa/r18_camvid_baseline.py
- Name: fcn-ahfa_r50_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/r50_ade20k.py
- Name: fcn-ahfa-baseline_r50_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/r50_ade20k_baseline.py
- Name: fcn-ahfa_r50_voc
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/fcn_ahfa/r50_voc.py
- Name: fcn-ahfa-baseline_r50_voc
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/fcn_ahfa/r50_voc_baseline.py
- Name: fcn-ahfa_vgg16_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/vgg16_ade20k.py
- Name: fcn-ahfa-baseline_vgg16_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/vgg16_ade20k_baseline.py
- Name: fcn-ahfa_vgg16_voc
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/fcn_ahfa/vgg16_voc.py
- Name: fcn-ahfa-baseline_vgg16_voc
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/fcn_ahfa/vgg16_voc_baseline.py
- Name: fcn-ahfa_dinov2s_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/dinov2s_ade20k.py
- Name: fcn-ahfa_dinov2s_voc
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/fcn_ahfa/dinov2s_voc.py
- Name: fcn-ahfa_mitb0_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/mitb0_ade20k.py
- Name: fcn-ahfa_swint_ade20k
  In Collection: FCN-AHFA
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/fcn_ahfa/swint_ade20k.py
