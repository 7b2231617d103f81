//! A "blob sequence": a header of eight bytes, and then records, each after its length. It may be gzipped.

use std::io::{BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use tensorkiln_error::{Result, bad_model, unsupported};
use tensorkiln_limits::Budget;

/// Far more than a node needs, and little enough that a small gzipped file cannot ask for much.
const MAX_RECORD: u32 = 16 << 20;

pub fn for_each_record(
    file: &[u8],
    budget: &Budget,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut records: Box<dyn BufRead> = match file {
        [b'B', b'S', 0 | 1, 0, 0, _, _, _, rest @ ..] => Box::new(rest),
        [b'B', b'S', 1, 0, 1, _, _, _, rest @ ..] => Box::new(BufReader::new(MultiGzDecoder::new(rest))),
        _ => return Err(unsupported!("its nodes are not in a known version of the format BLOB_SEQUENCE")),
    };
    let (mut record, damaged) = (Vec::new(), |error| bad_model!("the file of its nodes is damaged: {error}"));
    while !records.fill_buf().map_err(damaged)?.is_empty() {
        let mut len = [0; 4];
        records.read_exact(&mut len).map_err(damaged)?;
        let len = u32::from_le_bytes(len);
        if len > MAX_RECORD {
            return Err(bad_model!("a node has {len} bytes; the limit is {MAX_RECORD}"));
        }
        // A byte may be decoded as an integer of four.
        budget.admit(5 * len as usize)?;
        budget.poll()?;
        record.resize(len as usize, 0);
        records.read_exact(&mut record).map_err(damaged)?;
        visit(&record)?;
    }
    Ok(())
}
