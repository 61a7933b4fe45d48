//! Pictures, and their PNG files.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Result, ensure};

/// The decoder would otherwise allocate whatever a file claims.
const MAX_PIXELS: u64 = 1 << 28;

pub struct Picture {
    /// The rows and the columns.
    pub extents: [usize; 2],
    pub pixels: Vec<[u8; 3]>,
}

impl Picture {
    /// Light squares of that `side` on a dark ground, as far apart as they are wide. Also returns how many.
    pub fn of_squares(size: usize, side: usize) -> (Self, usize) {
        let count = (size / side).saturating_sub(1) / 2;
        let is_light = |at: usize| at / side % 2 == 1 && at / side / 2 < count;
        let pixel = |at| {
            if is_light(at / size) && is_light(at % size) { [230, 220, 180] } else { [30, 40, 70] }
        };
        (Self { extents: [size; 2], pixels: (0..size * size).map(pixel).collect() }, count * count)
    }

    /// Takes any kind of PNG, and leaves out its transparency.
    pub fn read(path: &Path) -> Result<Self> {
        let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let (columns, rows) = reader.info().size();
        let pixels = u64::from(rows) * u64::from(columns);
        ensure!(pixels <= MAX_PIXELS, "it has {pixels} pixels, and the limit is {MAX_PIXELS}");
        let mut bytes = vec![0; reader.output_buffer_size().unwrap_or(0)];
        let frame = reader.next_frame(&mut bytes)?;
        let colour = |samples: &[u8]| *samples.first_chunk().unwrap_or(&[samples[0]; 3]);
        let pixels =
            bytes[..frame.buffer_size()].chunks(frame.color_type.samples()).map(colour).collect();
        Ok(Self { extents: [frame.height as usize, frame.width as usize], pixels })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let [rows, columns] = self.extents.map(|it| it as u32);
        let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), columns, rows);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        Ok(writer.finish()?)
    }
}
