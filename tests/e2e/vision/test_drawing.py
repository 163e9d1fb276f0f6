"""What `darter run --annotate` draws, on a grey picture."""

import numpy as np
import pytest
from PIL import Image
from vision_support import constant_model

SIZE, GREY = (160, 128), 60
ROW = [40, 50, 120, 110, 0.9, 0]  # A box, its score and its class.


def drawn(darter, folder, outputs, metadata):
    Image.new("RGB", SIZE, (GREY,) * 3).save(folder / "grey.png")
    model = constant_model(folder, SIZE, outputs, metadata)
    darter("run", model, folder / "grey.png", "--annotate", folder / "drawn.png")
    return np.asarray(Image.open(folder / "drawn.png").convert("RGB"))


def changed(pixels):
    return (pixels != GREY).any(-1)


def has_black_text(pixels):
    return (pixels.max(-1) < GREY).sum() > 20


@pytest.mark.parametrize("label", ["cat", "Кошка", "long " * 100])
def test_a_box_has_its_label_above_it(darter, tmp_path, label):
    pixels = drawn(darter, tmp_path, {"y": np.array([ROW])}, {"end2end": True, "names": [label]})
    expected = np.zeros(SIZE[::-1], bool)
    expected[50:110, 40:120] = True
    expected[52:108, 42:118] = False
    np.testing.assert_array_equal(changed(pixels)[50:], expected[50:])
    assert has_black_text(pixels[35:50]) and not changed(pixels)[:35].any()


def test_a_mask_is_tinted(darter, tmp_path):
    prototypes = np.where(np.arange(40) < 20, 1.0, -1.0) * np.ones((1, 32, 1))
    tinted = changed(
        drawn(darter, tmp_path, {"y": np.array([[*ROW, 1]]), "p": prototypes}, {"end2end": True})
    )
    assert tinted[50:110, 40:80].all() and not tinted[52:108, 80:118].any() and not tinted[:, :40].any()


def test_visible_keypoints_are_joined(darter, tmp_path):
    points = np.full((17, 3), [80, 95, 0.1])
    points[5:7] = [[55, 70, 0.9], [105, 70, 0.9]]  # The shoulders.
    metadata = {"end2end": True, "kpt_shape": [17, 3]}
    pixels = drawn(darter, tmp_path, {"y": np.array([[*ROW, *points.ravel()]])}, metadata)
    assert (pixels[70, [55, 105]] == 255).all() and changed(pixels)[70, 55:105].all()
    assert not changed(pixels)[76:108, 42:118].any()


def test_a_semantic_map_leaves_its_background_bare(darter, tmp_path):
    ids = (np.arange(SIZE[0]) >= 100) * np.ones((SIZE[1], 1), int)
    pixels = drawn(darter, tmp_path, {"y": ids}, {"labels.txt": "background\nsky"})
    np.testing.assert_array_equal(changed(pixels)[15:], ids[15:] == 1)
    assert changed(pixels)[:15, :20].all()


def test_classes_are_listed(darter, tmp_path):
    pixels = drawn(darter, tmp_path, {"y": np.array([1.0, 2.0])}, {"labels.txt": "cat\ndog"})
    assert has_black_text(pixels[:15]) and has_black_text(pixels[15:30]) and not changed(pixels)[30:].any()


def test_labels_in_a_crowd_do_not_overprint(darter, tmp_path):
    metadata = {"end2end": True, "names": ["cat"]}
    alone = drawn(darter, tmp_path, {"y": np.array([ROW])}, metadata)
    crowd = drawn(
        darter,
        tmp_path,
        {"y": np.array([ROW, [44, 54, 124, 114, 0.8, 0], [36, 47, 116, 107, 0.7, 0]])},
        metadata,
    )
    label = np.s_[35:50, 40:90]
    np.testing.assert_array_equal(crowd[label], alone[label])
    assert (crowd.max(-1) < GREY).sum() > 2.5 * (alone.max(-1) < GREY).sum()
