//! Making one Parquet file of several that lie end to end, by giving them a common footer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader,
    ParquetMetaDataWriter, RowGroupMetaData,
};

use crate::Control;

type Result<T> = std::result::Result<T, ParquetError>;

/// `path` starts with files of these `sizes` and the same columns. What follows them is replaced.
///
/// No value moves, and a second call writes the same bytes.
///
/// # Errors
/// If it holds no such files, it cannot be read or written, or on a stop.
pub fn splice_parquet(path: &Path, sizes: &[u64], control: &Control) -> io::Result<()> {
    // A full disk must keep its error number.
    splice(path, sizes, control).map_err(|error| match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |io| *io),
        other => io::Error::other(other),
    })
}

fn splice(path: &Path, sizes: &[u64], control: &Control) -> Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let (mut first, mut groups, mut start) = (None, Vec::new(), 0);
    for size in sizes {
        control.check().map_err(io::Error::other)?;
        let own = footer(&mut file, start + size)?;
        let first = first.get_or_insert_with(|| own.file_metadata().clone());
        if own.file_metadata().schema() != first.schema() {
            return Err(io::Error::other("the files to join differ in their columns").into());
        }
        for group in own.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let columns = group.columns().iter();
            let columns = columns.map(|column| moved(column, start.cast_signed()));
            let group = RowGroupMetaData::builder(first.schema_descr_ptr())
                .set_column_metadata(columns.collect::<Result<_>>()?)
                .set_num_rows(group.num_rows())
                .set_total_byte_size(group.total_byte_size());
            groups.push(group.build()?);
        }
        start += size;
    }
    let first = first.ok_or(io::Error::other("no file to join"))?;
    let whole = FileMetaData::new(
        first.version(),
        groups.iter().map(RowGroupMetaData::num_rows).sum(),
        first.created_by().map(String::from),
        // These hold the types that Parquet lacks, such as an Enum.
        first.key_value_metadata().cloned(),
        first.schema_descr_ptr(),
        first.column_orders().cloned(),
    );
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(whole, groups)).finish()?;
    file.seek(SeekFrom::Start(start))?;
    file.write_all(&bytes)?;
    Ok(file.set_len(start + bytes.len() as u64)?)
}

/// Reads the footer of the file that stops at `end`.
fn footer(file: &mut File, end: u64) -> Result<ParquetMetaData> {
    let mut tail = [0; FOOTER_SIZE];
    file.seek(SeekFrom::Start(end.saturating_sub(FOOTER_SIZE as u64)))?;
    file.read_exact(&mut tail)?;
    let mut bytes = vec![0; FooterTail::try_new(&tail)?.metadata_length()];
    file.seek_relative(-((bytes.len() + FOOTER_SIZE) as i64))?;
    file.read_exact(&mut bytes)?;
    ParquetMetaDataReader::decode_metadata(&bytes)
}

/// Leaves out the indexes of pages, which hold offsets of their own.
fn moved(column: &ColumnChunkMetaData, by: i64) -> Result<ColumnChunkMetaData> {
    let moved = ColumnChunkMetaData::builder(column.column_descr_ptr())
        .set_compression_codec(column.compression_codec())
        .set_encodings_mask(*column.encodings_mask())
        .set_num_values(column.num_values())
        .set_total_compressed_size(column.compressed_size())
        .set_total_uncompressed_size(column.uncompressed_size())
        .set_data_page_offset(column.data_page_offset() + by)
        .set_dictionary_page_offset(column.dictionary_page_offset().map(|at| at + by));
    match column.statistics() {
        Some(statistics) => moved.set_statistics(statistics.clone()).build(),
        None => moved.build(),
    }
}
