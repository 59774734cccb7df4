_base_ = "../_base_/zoo_folder.py"
classes = [
    "null", "accessories", "bag", "belt", "blazer", "blouse", "bodysuit", "boots", "bra",
    "bracelet", "cape", "cardigan", "clogs", "coat", "dress", "earrings", "flats", "glasses",
    "gloves", "hair", "hat", "heels", "hoodie", "intimate", "jacket", "jeans", "jumper", "leggings",
    "loafers", "necklace", "panties", "pants", "pumps", "purse", "ring", "romper", "sandals",
    "scarf", "shirt", "shoes", "shorts", "skin", "skirt", "sneakers", "socks", "stockings", "suit",
    "sunglasses", "sweater", "sweatshirt", "swimwear", "t-shirt", "tie", "tights", "top", "vest",
    "wallet", "watch", "wedges",
]  # fmt: skip
# By rarity, as `init` gives them, but at most 2: the rarest cannot be learnt, only guessed.
class_weight = [
    0.27, 1.02, 0.67, 1.12, 0.72, 0.66, 1.0, 1.0, 2.0, 1.73, 0.84, 1.08, 2.0, 0.55, 0.54, 2.0, 1.77,
    1.87, 1.61, 0.63, 1.08, 1.56, 1.37, 2.0, 0.78, 0.64, 1.02, 0.96, 1.34, 1.88, 2.0, 0.56, 1.46,
    0.76, 2.0, 0.91, 1.16, 0.86, 0.72, 0.68, 0.87, 0.53, 0.66, 1.44, 1.37, 0.85, 0.7, 1.13, 0.73,
    0.97, 2.0, 0.78, 1.66, 1.5, 1.03, 0.84, 1.58, 2.0, 2.0,
]  # fmt: skip
model = dict(
    router=dict(type="UncertaintyRouter", share=0.5),
    decode_head=dict(
        num_classes=len(classes),
        loss_decode=[dict(type="UpsampleCrossEntropyLoss", class_weight=class_weight)],
    ),
)
train_cfg = dict(views=704, on_object=0.3, max_iters=5000, val_interval=2500)
data = dict(
    data_root="data/clothes", metainfo=dict(classes=classes), mask_values=list(enumerate(classes))
)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data)
