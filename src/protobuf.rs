//! Protocol buffers without a schema: enough to read etcd's records and to change a field in one.

pub struct Field<'a> {
    pub number: u64,
    /// With its tag and length.
    pub encoded: &'a [u8],
    /// None unless it is text, bytes or a message.
    pub content: Option<&'a [u8]>,
}

/// None if the bytes are no message.
pub fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let mut rest = message;
        let tag = varint(&mut rest)?;
        let length = match tag & 7 {
            0 => varint(&mut rest).map(|_| 0)?,
            1 => 8,
            2 => usize::try_from(varint(&mut rest)?).ok()?,
            5 => 4,
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let encoded = &message[..message.len() - rest.len()];
        fields.push(Field {
            number: tag >> 3,
            encoded,
            content: (tag & 7 == 2).then_some(content),
        });
        message = rest;
    }
    Some(fields)
}

/// A field of text, bytes or a message.
pub fn encode(number: u64, content: &[u8]) -> Vec<u8> {
    [&varints([number << 3 | 2, content.len() as u64]), content].concat()
}

/// A field that holds an integer.
pub fn encode_number(number: u64, value: u64) -> Vec<u8> {
    varints([number << 3, value])
}

fn varints(values: [u64; 2]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for mut value in values {
        while value >= 0x80 {
            encoded.push(value as u8 | 0x80);
            value >>= 7;
        }
        encoded.push(value as u8);
    }
    encoded
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let value =
        bytes[..length].iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
    *bytes = &bytes[length..];
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_read_back_and_a_cut_message_is_none() {
        let text = [b'x'; 300];
        let message = [&[0x08, 0x96, 0x01][..], &encode(20, &text)].concat();
        assert_eq!(message[3..7], [0xa2, 0x01, 0xac, 0x02]);
        let read: Vec<_> =
            fields(&message).unwrap().iter().map(|field| (field.number, field.content)).collect();
        assert_eq!(read, [(1, None), (20, Some(&text[..]))]);
        assert!((4..message.len()).all(|cut| fields(&message[..cut]).is_none()));
    }
}
