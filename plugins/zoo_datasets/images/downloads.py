"""Public data sets that `--data NAME` downloads once."""

from typing import ClassVar

from zoo_datasets.images.dataset import Images


class Cifar10(Images):
    """CIFAR-10: 60,000 images of 32 pixels in 10 classes."""

    url: ClassVar[str] = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    checksum: ClassVar[str] = "md5:c32a1d4ab5d03f1284b67883e8d87530"


class Flowers(Images):
    """TensorFlow's flower photos: 3,670 in 5 classes."""

    url: ClassVar[str] = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
    checksum: ClassVar[str] = "sha256:4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"
