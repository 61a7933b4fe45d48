//! The kernels in what nvdisasm prints of a whole cubin.

use std::collections::HashMap;

use super::instruction::{Instruction, integer};

pub struct Kernel {
    pub name: String,
    pub registers: usize,
    pub stack_bytes: usize,
    /// Shared memory of a fixed size, with the part that the driver reserves.
    pub(super) shared_bytes: usize,
    /// The offset and the size of each.
    pub parameters: Vec<(usize, usize)>,
    /// The text of an instruction that is unknown is kept, for the message if it is reached.
    pub(super) code: Vec<Result<Instruction, String>>,
}

pub fn read_kernels(listing: &str) -> Vec<Kernel> {
    let sections: HashMap<&str, &str> =
        listing.split("\t.section\t").filter_map(|section| section.split_once(',')).collect();
    let section = |kind: &str, name: &str| sections.get(&*format!("{kind}.{name}")).copied();
    let kernel = |(title, text): (&&str, &&str)| {
        let name = title.strip_prefix(".text.")?;
        let attribute = |kind| {
            let mut all = attributes(sections[".nv.info"], kind);
            let own = all.find(|it| it.contains(&format!("index@({name})")));
            own.map_or(0, |it| numbers(it)[2])
        };
        let parameters = attributes(section(".nv.info", name)?, "KPARAM_INFO").map(|it| {
            let numbers = numbers(it);
            (numbers[4], numbers[7] >> 2 | numbers[8] << 6)
        });
        let mut parameters = Vec::from_iter(parameters);
        parameters.sort_unstable();
        let shared = section(".nv.shared", name).and_then(|it| it.split_once(".zero"));
        let shared = shared.and_then(|it| it.1.split_whitespace().next()?.parse().ok());
        Some(Kernel {
            name: name.to_owned(),
            registers: attribute("REGCOUNT"),
            stack_bytes: attribute("MIN_STACK_SIZE"),
            shared_bytes: shared.unwrap_or(0),
            parameters,
            code: read_code(text),
        })
    };
    sections.iter().filter_map(kernel).collect()
}

/// The text of each attribute of that kind.
fn attributes<'a>(section: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    section.split("EIATTR_").filter(move |it| it.lines().next() == Some(kind))
}

fn numbers(text: &str) -> Vec<usize> {
    text.split([' ', ',', '\t', '\n']).filter_map(integer).map(|it| it as usize).collect()
}

fn read_code(section: &str) -> Vec<Result<Instruction, String>> {
    let (mut labels, mut lines) = (HashMap::new(), Vec::new());
    for line in section.lines() {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, lines.len());
        } else if let Some((_, text)) = line.split_once("*/") {
            lines.extend(text.split_once(';').map(|it| it.0.trim()));
        }
    }
    let parse = |text: &str| Instruction::parse(text, &labels).ok_or_else(|| text.to_owned());
    lines.into_iter().map(parse).collect()
}
