"""The published datasets: their authors, licences and download URLs."""

from dataclasses import dataclass

_ISIC_BUCKET = "https://isic-archive.s3.amazonaws.com"


@dataclass(frozen=True)
class RemoteFile:
    """A file to download from `url` and save as `name`. `md5` is None if the publisher gives no checksum."""

    name: str
    url: str
    md5: str | None = None

    @property
    def is_archive(self) -> bool:
        return self.name.endswith(".zip")

    @property
    def is_label_file(self) -> bool:
        return self.name.endswith(".csv") or "GroundTruth" in self.name


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    """A published dataset, downloaded from `files` or `kaggle_handle`, or else by registration at `page`."""

    name: str
    title: str
    short_title: str  # for use inside a sentence or a figure
    images: int | None  # labelled images in a complete copy, if known
    licence: str
    citation: str
    page: str
    files: tuple[RemoteFile, ...] = ()
    kaggle_handle: str = ""


def _make_isic_file(year: int, name: str, md5: str | None = None) -> RemoteFile:
    return RemoteFile(name, f"{_ISIC_BUCKET}/challenges/{year}/{name}", md5)


def _make_dataverse_file(file_id: str, name: str, md5: str | None = None) -> RemoteFile:
    return RemoteFile(name, f"https://dataverse.harvard.edu/api/access/datafile/{file_id}", md5)


_ISIC_PAGE = "https://challenge.isic-archive.com/data/"
_TSCHANDL = "Tschandl, Rosendahl and Kittler (2018), Scientific Data 5, 180161"
_CODELLA = "Codella et al. (2018), arXiv:1710.05006"

_ENTRIES = (
    CatalogEntry(
        name="ham10000",
        title="HAM10000",
        short_title="HAM10000",
        images=10_015,
        licence="CC BY-NC 4.0",
        citation=_TSCHANDL,
        page="https://doi.org/10.7910/DVN/DBW86T",
        files=(
            _make_dataverse_file(
                "4338392?format=original", "HAM10000_metadata.csv", "8f85fb1aa29d80a2797247e434deb79d"
            ),
            _make_dataverse_file("3172585", "HAM10000_images_part_1.zip", "4639bfa73ab251610530a97c898e6e46"),
            _make_dataverse_file("3172584", "HAM10000_images_part_2.zip", "da43d6cc50f6613013be07e8986b384b"),
            _make_dataverse_file("3838943", "HAM10000_segmentations_lesion_tschandl.zip"),
        ),
    ),
    CatalogEntry(
        name="isic2016",
        title="ISIC 2016 (ISBI 2016), part 3",
        short_title="ISIC 2016",
        images=1_279,
        licence="CC0",
        citation="Gutman et al. (2016), arXiv:1605.01397",
        page=_ISIC_PAGE,
        files=(
            _make_isic_file(2016, "ISBI2016_ISIC_Part3_Training_GroundTruth.csv"),
            _make_isic_file(2016, "ISBI2016_ISIC_Part3_Test_GroundTruth.csv"),
            _make_isic_file(2016, "ISBI2016_ISIC_Part3_Training_Data.zip"),
            _make_isic_file(2016, "ISBI2016_ISIC_Part3_Test_Data.zip"),
        ),
    ),
    CatalogEntry(
        name="isic2017",
        title="ISIC 2017 (ISBI 2017), part 3",
        short_title="ISIC 2017",
        images=2_750,
        licence="CC0",
        citation=_CODELLA,
        page=_ISIC_PAGE,
        files=(
            _make_isic_file(2017, "ISIC-2017_Training_Part3_GroundTruth.csv", "0cb4add57c65c22ca1a1cb469ad1f0c5"),
            _make_isic_file(2017, "ISIC-2017_Validation_Part3_GroundTruth.csv", "8d4826a76adcd8fb928ca52a23ebae4c"),
            _make_isic_file(2017, "ISIC-2017_Test_v2_Part3_GroundTruth.csv", "9e957b72a0c4f9e0d924889fd03b36ed"),
            _make_isic_file(2017, "ISIC-2017_Training_Data.zip", "a14a7e622c67a358797ae59abb8a0b0c"),
            _make_isic_file(2017, "ISIC-2017_Validation_Data.zip", "8d6419d942112f709894c0d82f6c9038"),
            _make_isic_file(2017, "ISIC-2017_Test_v2_Data.zip", "5f6a0b5e1f2972bd1f5ea02680489f09"),
        ),
    ),
    CatalogEntry(
        name="isic2018",
        title="ISIC 2018, task 3 training set (the HAM10000 images)",
        short_title="ISIC 2018",
        images=10_015,
        licence="CC BY-NC 4.0",
        citation=f"Codella et al. (2019), arXiv:1902.03368; {_TSCHANDL}",
        page=_ISIC_PAGE,
        files=(
            _make_isic_file(2018, "ISIC2018_Task3_Training_GroundTruth.zip"),
            _make_isic_file(2018, "ISIC2018_Task3_Training_LesionGroupings.csv"),
            _make_isic_file(2018, "ISIC2018_Task3_Training_Input.zip"),
        ),
    ),
    CatalogEntry(
        name="isic2019",
        title="ISIC 2019 training set",
        short_title="ISIC 2019",
        images=25_331,
        licence="CC BY-NC 4.0",
        citation=f"Combalia et al. (2019), arXiv:1908.02288; {_TSCHANDL}; {_CODELLA}",
        page=_ISIC_PAGE,
        files=(
            _make_isic_file(2019, "ISIC_2019_Training_GroundTruth.csv", "2c02bdcc6e7f36d355f4f86b210595ae"),
            _make_isic_file(2019, "ISIC_2019_Training_Metadata.csv", "8ca5fdef200ffd8579f48c823b504f7e"),
            _make_isic_file(2019, "ISIC_2019_Training_Input.zip", "0ecdc9554ef6273b04e59a0bc420ca9d"),
        ),
    ),
    CatalogEntry(
        name="isic2020",
        title="SIIM-ISIC 2020 training set",
        short_title="ISIC 2020",
        images=33_126,
        licence="CC BY-NC 4.0",
        citation="Rotemberg et al. (2021), Scientific Data 8, 34",
        page=_ISIC_PAGE,
        files=(
            _make_isic_file(2020, "ISIC_2020_Training_GroundTruth_v2.csv"),
            _make_isic_file(2020, "ISIC_2020_Training_Duplicates.csv"),
            _make_isic_file(2020, "ISIC_2020_Training_JPEG.zip"),
        ),
    ),
    CatalogEntry(
        name="ph2",
        title="PH2",
        short_title="PH2",
        images=200,
        licence="Research and teaching, by registration; no redistribution",
        citation="Mendonça, Ferreira, Marques, Marçal and Rozeira (2013), IEEE EMBC",
        page="https://www.fc.up.pt/addi/ph2%20database.html",
    ),
    CatalogEntry(
        name="dermnet",
        title="DermNet (clinical photographs, 23 classes)",
        short_title="DermNet",
        images=None,
        licence="None found: ask the images' owners before any reuse",
        citation="Dermnet.com, as collected on Kaggle by Goel",
        page="https://www.kaggle.com/datasets/shubhamgoel27/dermnet",
        kaggle_handle="shubhamgoel27/dermnet",
    ),
    CatalogEntry(
        name="kaggle_melanoma",
        title="Melanoma Skin Cancer Dataset of 10000 Images",
        short_title="the Kaggle dataset",
        images=10_605,
        licence="CC0 by its uploader, but it holds HAM10000 images: treat it as CC BY-NC 4.0",
        citation="Javid (2022), Kaggle",
        page="https://www.kaggle.com/datasets/hasnainjaved/melanoma-skin-cancer-dataset-of-10000-images",
        kaggle_handle="hasnainjaved/melanoma-skin-cancer-dataset-of-10000-images",
    ),
)

CATALOG = {entry.name: entry for entry in _ENTRIES}

SYNTHETIC_NAME = "drawn"  # the released parameter value that selects the synthetic dataset
DATASET_TITLES = {SYNTHETIC_NAME: "the synthetic dataset"} | {entry.name: entry.short_title for entry in _ENTRIES}

# The diagnosis codes of HAM10000 and ISIC 2019.
DIAGNOSIS_TITLES = {
    "mel": "melanoma",
    "bcc": "basal cell carcinoma",
    "scc": "squamous cell carcinoma",
    "akiec": "actinic keratosis or intraepithelial carcinoma",
    "ak": "actinic keratosis",
    "nv": "nevus",
    "bkl": "benign keratosis",
    "df": "dermatofibroma",
    "vasc": "vascular lesion",
}

# The images that the pages show: all in ISIC 2017 and CC0, chosen to include hair, rulers, ink and duplicates.
_SAMPLE_NUMBERS = (
    169, 174, 191, 196, 12092, 12428, 13191, 13281, 13374, 13457, 13948, 14110,
    14369, 14457, 14478, 14587, 14631, 14653, 14687, 14703, 14755, 14862, 14907, 14910,
    14957, 15004, 15019, 15057, 15071, 15132, 15185, 15251, 15279, 15482, 15941, 16057,
)  # fmt: skip
SAMPLE_IDS = tuple(f"ISIC_{number:07d}" for number in _SAMPLE_NUMBERS)
SAMPLE_DATASET = "isic2017"
SAMPLES = CatalogEntry(
    name="samples",
    title=f"{len(SAMPLE_IDS)} images of ISIC 2017, which the book's pages show",
    short_title="ISIC 2017",
    images=len(SAMPLE_IDS),
    licence="CC0",
    citation=_CODELLA,
    page=_ISIC_PAGE,
    files=(
        *(file for file in CATALOG[SAMPLE_DATASET].files if not file.is_archive),
        *(RemoteFile(f"{image}.jpg", f"{_ISIC_BUCKET}/images/{image}.jpg") for image in SAMPLE_IDS),
    ),
)
