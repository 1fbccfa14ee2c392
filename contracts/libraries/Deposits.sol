// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ITask} from "../ITask.sol";

/// @title Takes tokens from the caller and counts what arrived
library Deposits {
    function collect(IERC20 token, address task, uint256 amount) internal {
        if (amount == 0) return; // some tokens refuse an empty transfer
        uint256 before = token.balanceOf(task);
        SafeERC20.safeTransferFrom(token, msg.sender, task, amount);
        uint256 received = token.balanceOf(task) - before;
        if (received < amount) revert ITask.ShortDeposit(amount, received);
    }
}
