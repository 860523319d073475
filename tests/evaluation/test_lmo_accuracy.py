"""Accuracy regression test on real LM-O images."""

import purepose
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import read_detections
from purepose.evaluation.bop_predict import predict_dataset
from purepose.evaluation.bop_score import score_results

APE_ID = 1
MIN_AR2 = 58  # The measured AR2 is 62.7. Each of the 44 targets contributes at most 2.3.


def test_onboarded_ape_exceeds_minimum_recall_on_lmo(data_directory):
    root = data_directory / "lmo"
    dataset = BopDataset(root)
    dataset.image_ids = [image for image in dataset.image_ids if APE_ID in dataset.listed_targets[image]][::2]
    estimator = purepose.load(root / f"models/obj_{APE_ID:06d}.ply", unit="mm", up="z", quiet=True)
    results = predict_dataset(estimator, dataset, read_detections(root / "detections.json"), quiet=True)
    scores = score_results(dataset, results, [APE_ID]).overall
    assert scores["targets"] == 44
    assert scores["ar2"] > MIN_AR2, scores
