//! Networks as files write them.

use std::net::IpAddr;

use ipnet::IpNet;

use super::text_format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);

text_format!(Network, "network");

impl std::str::FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "write an IP address or a range, such as \"10.0.0.0/8\"".into())
    }
}
