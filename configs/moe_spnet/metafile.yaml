# A model without Weights has not been trained. Paths start at the package's root.
Collections:
- Name: MoE-SPNet
  License: Apache License 2.0
  Metadata:
    Training Data:
    - ADE20K
    - COCO
    - CamVid
    - Pascal VOC 2012 + Aug
  Paper:
    Title: 'MoE-SPNet: A Mixture-of-Experts Scene Parsing Network'
  README: configs/moe_spnet/README.md
  Frameworks:
  - PyTorch
Models:
- Name: moe-spnet_r18_camvid
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 68.55
  Config: configs/moe_spnet/r18_camvid.py
  Weights: zoo/moe-spnet_r18_camvid.safetensors
  License: CC BY-NC 4.0
  Credit: The images and labels are CamVid's, by Gabriel Brostow, Julien Fauqueur and Roberto Cipolla.
- Name: moe-spnet-plus_r18_camvid
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics:
      mIoU: 75.98
  Config: configs/moe_spnet/r18_camvid_plus.py
  Weights: zoo/moe-spnet-plus_r18_camvid.safetensors
  License: CC BY-NC 4.0
  Credit: The images and labels are CamVid's, by Gabriel Brostow, Julien Fauqueur and Roberto Cipolla.
- Name: moe-spnet_r101_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/r101_ade20k.py
- Name: moe-spnet-baseline_r101_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/r101_ade20k_baseline.py
- Name: moe-spnet-cf_r101_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/r101_ade20k_cf.py
- Name: moe-spnet-ef_r101_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/r101_ade20k_ef.py
- Name: moe-spnet-plus_r101_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/r101_ade20k_plus.py
- Name: moe-spnet_r101_coco
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: COCO
    Metrics: {}
  Config: configs/moe_spnet/r101_coco.py
- Name: moe-spnet_r101_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/r101_voc.py
- Name: moe-spnet-baseline_r101_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/r101_voc_baseline.py
- Name: moe-spnet-cf_r101_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/r101_voc_cf.py
- Name: moe-spnet-ef_r101_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/r101_voc_ef.py
- Name: moe-spnet-plus_r101_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/r101_voc_plus.py
- Name: moe-spnet-baseline_r18_camvid
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/moe_spnet/r18_camvid_baseline.py
- Name: moe-spnet-cf_r18_camvid
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/moe_spnet/r18_camvid_cf.py
- Name: moe-spnet-ef_r18_camvid
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/moe_spnet/r18_camvid_ef.py
- Name: moe-spnet_vgg16_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/vgg16_ade20k.py
- Name: moe-spnet-baseline_vgg16_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/vgg16_ade20k_baseline.py
- Name: moe-spnet-cf_vgg16_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/vgg16_ade20k_cf.py
- Name: moe-spnet-ef_vgg16_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/vgg16_ade20k_ef.py
- Name: moe-spnet_vgg16_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/vgg16_voc.py
- Name: moe-spnet-baseline_vgg16_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/vgg16_voc_baseline.py
- Name: moe-spnet-cf_vgg16_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/vgg16_voc_cf.py
- Name: moe-spnet-ef_vgg16_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/vgg16_voc_ef.py
- Name: moe-spnet_dinov2s_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/dinov2s_ade20k.py
- Name: moe-spnet_dinov2s_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/dinov2s_voc.py
- Name: moe-spnet-plus_dinov2s_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/dinov2s_ade20k_plus.py
- Name: moe-spnet-plus_dinov2s_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/dinov2s_voc_plus.py
- Name: moe-spnet-plus_dinov2b_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/dinov2b_ade20k_plus.py
- Name: moe-spnet-plus_dinov2b_voc
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: Pascal VOC 2012 + Aug
    Metrics: {}
  Config: configs/moe_spnet/dinov2b_voc_plus.py
- Name: moe-spnet_mitb0_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/mitb0_ade20k.py
- Name: moe-spnet_swint_ade20k
  In Collection: MoE-SPNet
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/moe_spnet/swint_ade20k.py
