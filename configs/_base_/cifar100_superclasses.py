# The split of §4.1, by CIFAR-100's coarse labels.
superclasses = dict(
    natural=[
        "apple", "aquarium_fish", "baby", "bear", "beaver", "bee", "beetle", "boy", "butterfly",
        "camel", "caterpillar", "cattle", "chimpanzee", "cloud", "cockroach", "crab", "crocodile",
        "dinosaur", "dolphin", "elephant", "flatfish", "forest", "fox", "girl", "hamster",
        "kangaroo", "leopard", "lion", "lizard", "lobster", "man", "maple_tree", "mountain",
        "mouse", "mushroom", "oak_tree", "orange", "orchid", "otter", "palm_tree", "pear",
        "pine_tree", "plain", "poppy", "porcupine", "possum", "rabbit", "raccoon", "ray", "rose",
        "sea", "seal", "shark", "shrew", "skunk", "snail", "snake", "spider", "squirrel",
        "sunflower", "sweet_pepper", "tiger", "trout", "tulip", "turtle", "whale", "willow_tree",
        "wolf", "woman", "worm",
    ],
    artifacts=[
        "bed", "bicycle", "bottle", "bowl", "bridge", "bus", "can", "castle", "chair", "clock",
        "couch", "cup", "house", "keyboard", "lamp", "lawn_mower", "motorcycle", "pickup_truck",
        "plate", "road", "rocket", "skyscraper", "streetcar", "table", "tank", "telephone",
        "television", "tractor", "train", "wardrobe",
    ],
)  # fmt: skip
