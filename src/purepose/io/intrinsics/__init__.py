"""Camera intrinsics from calibration files, ROS messages and EXIF."""
