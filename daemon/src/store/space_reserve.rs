//! A file that reserves disk space, so that sessions can be deleted when the disk is full.
//!
//! SQLite appends a deletion to the write-ahead log, and the database file shrinks only at the next
//! checkpoint. That checkpoint must first write the pages that the log has and the file lacks. The
//! reserve covers both.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use baleen_proto::home::open_private_file;

use super::files::get_file_size;

/// The space for the log of one deletion step.
const BASE_BYTES: u64 = 512 << 10;

/// The unit in which the reserve grows. One unit holds the index that opening the store creates.
pub const BLOCK_BYTES: u64 = 64 << 10;

/// The number of bytes by which the reserve may exceed its required size before it is truncated.
const MAX_EXCESS_BYTES: u64 = 1 << 20;

/// The reserve file, which all daemons of a store share.
pub struct DiskSpaceReserve {
    path: PathBuf,
}

impl DiskSpaceReserve {
    pub fn new(database_path: &Path) -> Self {
        Self { path: database_path.with_extension("reserve") }
    }

    /// Reserves space for one deletion step and for `growth_bytes` of the database file. If the
    /// disk fills up meanwhile, the reserve retains the space allocated so far.
    pub fn resize_file(&self, growth_bytes: u64) -> io::Result<()> {
        let required_size = (BASE_BYTES + growth_bytes).next_multiple_of(BLOCK_BYTES);
        let size = get_file_size(&self.path);
        if size > required_size + MAX_EXCESS_BYTES {
            return self.release_bytes(size - required_size);
        }
        if size < required_size {
            let mut file = open_private_file(&self.path)?;
            file.seek(SeekFrom::End(0))?;
            // A compressing file system would allocate nothing for zeros.
            let mut block = vec![0; BLOCK_BYTES as usize];
            fastrand::fill(&mut block);
            for _ in 0..(required_size - size).div_ceil(BLOCK_BYTES) {
                file.write_all(&block)?;
            }
        }
        Ok(())
    }

    /// Returns up to `byte_count` bytes to the file system.
    pub fn release_bytes(&self, byte_count: u64) -> io::Result<()> {
        match get_file_size(&self.path) {
            0 => Ok(()),
            size => open_private_file(&self.path)?.set_len(size.saturating_sub(byte_count)),
        }
    }
}
