//! A node's `devices`.

use super::reader::{Field, Reader};
use crate::config::spec::{Device, add_devices};

pub fn read_all(reader: &mut Reader, field: Option<Field>) -> Vec<Device> {
    let items = reader.list(field);
    let read = |item: Field| {
        let text = reader.text(Some(item))?;
        reader.check(item.line(), text.parse())
    };
    let mut devices = Vec::new();
    add_devices(&mut devices, items.into_iter().filter_map(read));
    devices
}
