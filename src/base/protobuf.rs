//! Protocol buffers without a schema: enough to read etcd's records and to change a field in one.

pub struct Field<'a> {
    pub number: u64,
    /// The field's bytes, with its tag and length.
    encoded: &'a [u8],
    /// The content of a field of text, bytes or a message.
    pub content: Option<&'a [u8]>,
    /// The value of an integer field, or zero for any other.
    integer: u64,
}

/// A message, for reading its fields by number. One that is absent reads as zero or as empty.
pub struct Message<'a>(Vec<Field<'a>>);

impl<'a> Message<'a> {
    /// Splits a message into its fields. Returns `None` if the bytes are not a message.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        fields(bytes).map(Self)
    }

    pub fn all(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |field| field.number == number).filter_map(|field| field.content)
    }

    pub fn bytes(&self, number: u64) -> &'a [u8] {
        self.all(number).next().unwrap_or_default()
    }

    pub fn integer(&self, number: u64) -> u64 {
        self.0.iter().find(|field| field.number == number).map_or(0, |field| field.integer)
    }
}

/// Splits a message into its fields. Returns `None` if the bytes are not a message.
pub fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let mut rest = message;
        let tag = varint(&mut rest)?;
        let integer = if tag & 7 == 0 { varint(&mut rest)? } else { 0 };
        let length = match tag & 7 {
            0 => 0,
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
            integer,
        });
        message = rest;
    }
    Some(fields)
}

/// Returns the content of each field to which the numbers of `path` lead.
pub fn find<'a>(message: &'a [u8], path: &[u64]) -> Vec<&'a [u8]> {
    let Some((number, rest)) = path.split_first() else { return vec![message] };
    let Some(message) = Message::parse(message) else { return Vec::new() };
    message.all(*number).flat_map(|inner| find(inner, rest)).collect()
}

/// Changes each field to which the numbers of `path` lead, or drops it if `change` gives None.
pub fn edit(message: &[u8], path: &[u64], change: &dyn Fn(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let Some((wanted, rest)) = path.split_first() else {
        return change(message).unwrap_or_default();
    };
    edit_each(message, |number, content| match rest {
        _ if number != *wanted => Some(content.into()),
        [] => change(content),
        _ => Some(edit(content, rest, change)),
    })
}

/// Changes or drops each top-level field that has content. Other bytes stay as they are.
pub fn edit_each(message: &[u8], change: impl Fn(u64, &[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let Some(fields) = fields(message) else { return message.into() };
    let mut result = Vec::with_capacity(message.len());
    for Field { number, encoded, content, .. } in fields {
        match content.map(|old| (old, change(number, old))) {
            Some((_, None)) => {}
            Some((old, Some(new))) if new != old => result.extend(encode(number, &new)),
            _ => result.extend(encoded),
        }
    }
    result
}

/// Returns the fields with this number whose content passes `keep`, as they are encoded.
pub fn select(message: &[u8], number: u64, keep: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let all = fields(message).unwrap_or_default().into_iter();
    let chosen =
        all.filter(|field| field.number == number && keep(field.content.unwrap_or_default()));
    chosen.flat_map(|field| field.encoded).copied().collect()
}

/// Puts `encoded` in the place of all fields with this number, and keeps the fields in order.
pub fn replace(message: &[u8], number: u64, encoded: &[u8]) -> Vec<u8> {
    let all = fields(message).unwrap_or_default();
    let lower = all.iter().filter(|field| field.number < number).map(|field| field.encoded);
    let higher = all.iter().filter(|field| field.number > number).map(|field| field.encoded);
    lower.chain([encoded]).chain(higher).collect::<Vec<_>>().concat()
}

/// Returns the first field to which the numbers of `path` lead, as text. An absent one is empty.
pub fn text<'a>(message: &'a [u8], path: &[u64]) -> &'a str {
    str::from_utf8(first(message, path)).unwrap_or_default()
}

/// Returns the content of the first field to which the numbers of `path` lead. An absent one is empty.
pub fn first<'a>(message: &'a [u8], path: &[u64]) -> &'a [u8] {
    find(message, path).into_iter().next().unwrap_or_default()
}

/// Returns a message's integer field. An absent one is zero.
pub fn integer(message: &[u8], number: u64) -> u64 {
    Message::parse(message).map_or(0, |message| message.integer(number))
}

/// Begins the request for a gRPC method, whose name starts with a slash.
pub fn grpc_request(method: &str) -> http::request::Builder {
    let request = http::Request::post(format!("https://localhost{method}"));
    request.header("content-type", "application/grpc").header("te", "trailers")
}

/// Gives a message gRPC's header: a flag for compression, and its length.
pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// Splits the first of gRPC's messages from what follows it. Returns `None` if it is not whole yet.
pub fn unframe(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let ([_, length @ ..], rest) = bytes.split_first_chunk::<5>()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

/// Encodes a field of text, bytes or a message.
pub fn encode(number: u64, content: &[u8]) -> Vec<u8> {
    [&varints([number << 3 | 2, content.len() as u64]), content].concat()
}

/// Encodes a field that holds an integer.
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
