"""Synthetic DICOM whole-slide files, and index tables in IDC's schemas."""

import io
import uuid

import idc_index_data
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid

FRAME, MPP = 240, 0.4942


def _item(**values):
    item = Dataset()
    item.update(values)
    return item


def level_file(image, series, mpp, kind):
    frames = []
    for top in range(0, image.height, FRAME):
        for left in range(0, image.width, FRAME):
            frame = io.BytesIO()
            image.crop((left, top, left + FRAME, top + FRAME)).save(frame, "JPEG", quality=90)
            frames.append(frame.getvalue())
    measures = _item(PixelSpacing=[round(mpp / 1000, 9)] * 2)
    file = _item(
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=generate_uid(entropy_srcs=[series, str(mpp), *kind]),
        SeriesInstanceUID=series,
        Modality="SM",
        ImageType=kind,
        DimensionOrganizationType="TILED_FULL",
        NumberOfFrames=len(frames),
        Rows=FRAME,
        Columns=FRAME,
        TotalPixelMatrixColumns=image.width,
        TotalPixelMatrixRows=image.height,
        TotalPixelMatrixFocalPlanes=1,
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=[_item(PixelMeasuresSequence=[measures])],
        PixelData=encapsulate(frames),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    content = io.BytesIO()
    file.save_as(content, enforce_file_format=True)
    return content.getvalue()


def index_table(name, rows):
    """Parquet with exactly the columns and types that the idc-index packages declare."""
    types = {"STRING": pa.string(), "FLOAT": pa.float64(), "INTEGER": pa.int64()}
    columns = idc_index_data.INDEX_METADATA[name]["schema"]["columns"]
    schema = pa.schema(
        {
            c["name"]: pa.list_(types[c["type"]]) if c["mode"] == "REPEATED" else types[c["type"]]
            for c in columns
        }
    )
    assert set(rows[0]) <= set(schema.names)
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), content)
    return content.getvalue()


def real_series():
    columns = ["SeriesInstanceUID", "PatientID", "crdc_series_uuid"]
    wanted = [("collection_id", "==", "gtex"), ("SeriesDescription", "==", "PG PE HE")]
    return pd.read_parquet(
        idc_index_data.IDC_INDEX_PARQUET_FILEPATH, columns=columns, filters=wanted
    )


def idc_files(tissues, donors, draw):
    """What IDC would serve, by path. Series ids are real; `draw(tissue, donor)` gives pixels."""
    files, slides, instances = {}, [], []
    for donor, (patient, own) in enumerate(list(real_series().groupby("PatientID"))[:donors]):
        for number, (tissue, series) in enumerate(zip(tissues, own.itertuples(), strict=False)):
            key = {"SeriesInstanceUID": series.SeriesInstanceUID}
            slides.append(
                key
                | {
                    "ContainerIdentifier": f"{patient}-{number:02d}25",
                    "primaryAnatomicStructure_CodeMeaning": tissue,
                }
            )
            image = Image.fromarray(draw(number, donor))
            levels = [(1, "ORIGINAL", "VOLUME", "NONE"), (2, "DERIVED", "VOLUME", "RESAMPLED")]
            levels += [
                (4, "DERIVED", "VOLUME", "RESAMPLED"),
                (8, "DERIVED", "THUMBNAIL", "RESAMPLED"),
            ]
            for step, origin, flavour, made in levels:
                kind, small = [origin, "PRIMARY", flavour, made], image.reduce(step)
                instance = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{series.SeriesInstanceUID}{step}"))
                content = level_file(small, series.SeriesInstanceUID, MPP * step, kind)
                files[f"{series.crdc_series_uuid}/{instance}.dcm"] = content
                instances.append(
                    key
                    | {
                        "crdc_instance_uuid": instance,
                        "ImageType": kind,
                        "PixelSpacing_0": float(f"{MPP * step / 1000:.2g}"),
                        "instance_size": len(content),
                        "TotalPixelMatrixColumns": small.width,
                        "TotalPixelMatrixRows": small.height,
                    }
                )
    return files | {
        "sm_index.parquet": index_table("sm_index", slides),
        "sm_instance_index.parquet": index_table("sm_instance_index", instances),
    }
