//! Telling public addresses from the rest.

use std::net::{IpAddr, Ipv4Addr};

/// The address that a canonical host spells out, if it is no name.
pub fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|address| address.is_loopback())
}

/// Whether an address leads to the open internet, and not to this machine or a network around it.
pub fn is_public(address: IpAddr) -> bool {
    #[rustfmt::skip]
    const NOT_PUBLIC: [([u8; 4], u32); 14] = [
        ([0, 0, 0, 0], 8), ([10, 0, 0, 0], 8), ([100, 64, 0, 0], 10), ([127, 0, 0, 0], 8),
        ([169, 254, 0, 0], 16), ([172, 16, 0, 0], 12), ([192, 0, 0, 0], 24), ([192, 0, 2, 0], 24),
        ([192, 168, 0, 0], 16), ([198, 18, 0, 0], 15), ([198, 51, 100, 0], 24),
        ([203, 0, 113, 0], 24), ([224, 0, 0, 0], 3),
        // Azure's host agent.
        ([168, 63, 129, 16], 32),
    ];
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let within = |(start, bits): &([u8; 4], u32)| {
                (address.to_bits() ^ u32::from_be_bytes(*start)) >> (32 - bits) == 0
            };
            !NOT_PUBLIC.iter().any(within)
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the address in its last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            // Tunnels, and ranges kept for tests and documents.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_the_open_internet_are_public() {
        let public = "1.1.1.1 100.63.255.255 172.32.0.1 223.255.255.255 2606:4700::1 \
            ::ffff:8.8.8.8 64:ff9b::808:808";
        let others = "0.0.0.0 10.1.2.3 100.100.100.200 127.8.9.1 169.254.169.254 \
            172.31.0.1 192.168.1.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 \
            ::ffff:127.0.0.1 ::127.0.0.1 fe80::1 fd00:ec2::254 \
            ff02::1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1::1 2001::1";
        for (list, expected) in [(public, true), (others, false)] {
            for text in list.split_whitespace() {
                assert_eq!(is_public(text.parse().unwrap()), expected, "{text}");
            }
        }
    }
}
