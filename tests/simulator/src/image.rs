//! What the stand-in for NVRTC gives out as a cubin or as PTX, and which GPUs can load it.

use std::ffi::c_int;
use std::slice;

use crate::calls::{INVALID_PTX, NO_BINARY_FOR_GPU, UNSUPPORTED_PTX_VERSION, text};
use crate::compiler::from_ptx;
use crate::devices::{architecture, driver_version};

const MAGIC: [u8; 8] = *b"stf-sim\0";

/// The words after the magic: the length of the object, and the other fields of an `Image`.
type Header = [usize; 4];

#[derive(Default)]
pub struct Image {
    /// A shared object from g++, or the listing of the real cubin.
    pub object: Vec<u8>,
    pub architecture: usize,
    /// The version of NVRTC if this stands for PTX, and 0 for a cubin.
    pub ptx_version: usize,
    /// The largest stack frame in the real NVRTC's report.
    pub stack_bytes: usize,
}

impl Image {
    pub fn to_bytes(&self) -> Vec<u8> {
        let header: Header =
            [self.object.len(), self.architecture, self.ptx_version, self.stack_bytes];
        [&MAGIC, header.map(usize::to_ne_bytes).as_flattened(), &self.object].concat()
    }

    /// `bytes` came from `to_bytes`, or are a user's PTX.
    pub fn for_loading(bytes: *const u8) -> Result<Self, c_int> {
        if text(bytes.cast()).as_bytes() != &MAGIC[..7] {
            let object = from_ptx(text(bytes.cast())).map_err(|_| INVALID_PTX)?;
            return Ok(Self { object, ..Self::default() });
        }
        // SAFETY: the magic shows that a header follows, and that gives the length of the rest.
        let image = unsafe {
            let header = bytes.add(MAGIC.len()).cast::<Header>();
            let [len, architecture, ptx_version, stack_bytes] = header.read_unaligned();
            let object = slice::from_raw_parts(header.add(1).cast(), len).to_vec();
            Self { object, architecture, ptx_version, stack_bytes }
        };
        let is_portable = image.ptx_version > 0 || image.architecture / 10 == architecture() / 10;
        if image.architecture > architecture() || !is_portable {
            return Err(NO_BINARY_FOR_GPU);
        }
        if image.ptx_version > driver_version() { Err(UNSUPPORTED_PTX_VERSION) } else { Ok(image) }
    }
}
