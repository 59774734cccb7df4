# A model without Weights has not been trained. Paths start at the package's root.
Collections:
- Name: Mediated Experts
  License: Apache License 2.0
  Metadata:
    Training Data:
    - ADE20K
    - CIFAR-100
    - CamVid
    - ImageNet-1k
  Paper:
    Title: Mediated Experts for Deep Convolutional Networks
  README: configs/mediated/README.md
  Frameworks:
  - PyTorch
Models:
- Name: mediated_caffenet_imagenet
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: ImageNet-1k
    Metrics: {}
  Config: configs/mediated/caffenet_imagenet.py
- Name: mediated-slim7_caffenet_imagenet
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: ImageNet-1k
    Metrics: {}
  Config: configs/mediated/caffenet_imagenet_slim7.py
- Name: mediated-slim8_caffenet_imagenet
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: ImageNet-1k
    Metrics: {}
  Config: configs/mediated/caffenet_imagenet_slim8.py
- Name: mediated_r101_ade20k
  In Collection: Mediated Experts
  Results:
    Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics: {}
  Config: configs/mediated/r101_ade20k.py
- Name: mediated_r18_camvid
  In Collection: Mediated Experts
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/mediated/r18_camvid.py
- Name: mediated-static_r18_camvid
  In Collection: Mediated Experts
  Results:
    Task: Semantic Segmentation
    Dataset: CamVid
    Metrics: {}
  Config: configs/mediated/r18_camvid_static.py
- Name: mediated_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100.py
- Name: mediated-branching_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_branching.py
- Name: mediated-natural_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_natural.py
- Name: mediated-shared1_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_shared1.py
- Name: mediated-shared4_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_shared4.py
- Name: mediated-single_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_single.py
- Name: mediated-unmediated_r18_cifar100
  In Collection: Mediated Experts
  Results:
    Task: Image Classification
    Dataset: CIFAR-100
    Metrics: {}
  Config: configs/mediated/r18_cifar100_unmediated.py
