"""Whose images and labels the models learnt from."""

FILMS = """\
- ChestX-ray14, NIH Clinical Center (X. Wang et al., CVPR 2017; https://nihcc.app.box.com/v/ChestXray-NIHCC), with
  radiologists' labels and boxes from the RSNA Pneumonia Detection Challenge 2018 (RSNA and the Society of Thoracic
  Radiology; G. Shih et al., 2019). Free use with attribution.
"""

COVID_FILMS = """\
- COVID-19 Image Data Collection (J. P. Cohen et al., arXiv:2003.11597). Licensed per image, mostly CC BY-NC-SA or not
  stated. Films whose licence forbids derivatives are measured, and never trained on.
- COVID-19 Image Repository, Hannover Medical School (H. B. Winther et al.). CC BY 3.0.
"""

SMALL_FILM_SETS = """\
- The Actualmed and Figure 1 sets of the COVID-Net team (A. Chung, L. Wang, A. Wong). For research only.
- Films and Brixia scores of the University of Brescia (A. Signoroni et al., 2021). CC BY-NC-SA 4.0.
"""

EXTENT_SCORES = """\
- Extent scores of J. P. Cohen et al. (doi:10.7759/cureus.9448; CC BY-SA) and A. Wong et al. (arXiv:2005.12855; no data
  licence, in a repository under AGPL-3.0).
"""

FILM_MASKS = "- Lung outlines by V7 Labs with CloudFactory's annotators, who are not radiologists. CC BY 4.0.\n"

OTHER_FILMS = """\
- FracAtlas (I. Abedeen et al., 2023) and children's films of D. Kermany, K. Zhang and M. Goldbaum. CC BY 4.0.
"""

SCANS = """\
- COVID-19-CT-Seg (Ma Jun et al., 2021; images from Coronacases.org). CC BY-NC-SA.
- MedSeg Covid Dataset 2 (H. B. Jenssen, T. Sakinis; images from Radiopaedia.org). Labels CC0, images CC BY-NC-SA 3.0.
- LIDC-IDRI (S. G. Armato et al., 2011; The Cancer Imaging Archive, the National Cancer Institute and the Foundation for
  the NIH). CC BY 3.0.
- The sample of COVID-CT-MD (P. Afshar, S. Heidarian et al., 2021). No licence stated.
"""

SCAN_PICTURES = """\
- MedSeg Covid Dataset 1 (images from the Italian Society of Medical and Interventional Radiology). Labels CC0; the copy
  of the images is for non-commercial use.
"""

LOBE_MAPS = """\
- Lobe maps of LUNA16 scans by H. Tang, C. Zhang and X. Xie (ISBI 2019; DeepVoxel Inc.). CC BY-NC-SA 4.0.
- Lobe maps of the TotalSegmentator dataset (J. Wasserthal et al., University Hospital Basel). CC BY 4.0.
- LIDC-IDRI (S. G. Armato et al., 2011; The Cancer Imaging Archive; CC BY 3.0), with slices chosen by K. S. Mader, and
  one scan's lobes from TotalSegmentator output published with DiffDRR (V. Gopalakrishnan; MIT).
"""

OTHER_SCANS = """\
- MIDRC-RICORD-1A (E. Tsai et al., 2021; RSNA; The Cancer Imaging Archive). CC BY-NC 4.0.
- Lung-PET-CT-Dx (P. Li, S. Wang et al., 2020; The Cancer Imaging Archive). CC BY 4.0.
"""

SCAN_LUNGS = """\
- Finding and Measuring Lungs in CT Data (K. S. Mader), slices of LIDC-IDRI. No licence stated for the masks.
- Lung labels of one scan from the lobes of H. Tang, C. Zhang and X. Xie (ISBI 2019; CC BY-NC-SA 4.0), and of another
  from TotalSegmentator output published with DiffDRR (V. Gopalakrishnan; MIT).
- Abdominal slices of COVID-19-NY-SBU (J. Saltz et al.; The Cancer Imaging Archive). CC BY 4.0.
"""
