// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";

/// @title The dev chain's token
/// @notice The whole supply goes to the deployer, and no more can be made.
contract RewardToken is ERC20 {
    constructor() ERC20("fedmerit reward", "MERIT") {
        _mint(msg.sender, 1e12 * 1e18);
    }
}
