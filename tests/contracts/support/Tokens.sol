// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

/// @dev A token that returns no value from its transfers, as USDT does.
contract SilentToken {
    mapping(address => uint256) public balanceOf;
    mapping(address => mapping(address => uint256)) public allowance;

    constructor() {
        balanceOf[msg.sender] = type(uint192).max;
    }

    function approve(address spender, uint256 amount) external {
        allowance[msg.sender][spender] = amount;
    }

    function transfer(address to, uint256 amount) external {
        _move(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) external {
        allowance[from][msg.sender] -= amount;
        _move(from, to, amount);
    }

    function _move(address from, address to, uint256 amount) internal virtual {
        balanceOf[from] -= amount;
        balanceOf[to] += amount;
    }
}

contract FeeToken is SilentToken {
    bool private _charging;

    function startCharging() external {
        _charging = true;
    }

    function _move(address from, address to, uint256 amount) internal override {
        super._move(from, to, amount);
        if (_charging) balanceOf[to] -= amount / 100;
    }
}

contract BlockingToken is SilentToken {
    address private _blocked;

    error Blocked();

    function blockHolder(address holder) external {
        _blocked = holder;
    }

    function _move(address from, address to, uint256 amount) internal override {
        if (to == _blocked) revert Blocked();
        super._move(from, to, amount);
    }
}

/// @dev Calls the task once in the middle of a transfer, and keeps the reason if it is refused.
contract CallbackToken is SilentToken {
    bytes public refusal;
    bytes private _call;

    function callBackWith(bytes calldata call) external {
        _call = call;
    }

    function _move(address from, address to, uint256 amount) internal override {
        bytes memory call = _call;
        delete _call;
        if (call.length > 0) (, refusal) = (to.code.length > 0 ? to : from).call(call);
        super._move(from, to, amount);
    }
}
