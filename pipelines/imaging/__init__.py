"""DICOM files as a Radiograph or a Volume, in one canonical orientation."""
