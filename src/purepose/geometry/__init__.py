"""Poses, cameras, boxes, crops, meshes and symmetries. Metres and OpenCV axes throughout."""
